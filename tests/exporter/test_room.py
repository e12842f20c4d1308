from podlight.exporter.api.admission import ByteLimiter


def test_what_does_not_fit_is_refused_until_there_is_room():
    room = ByteLimiter(10, patience_seconds=0)
    with room.take(8) as first, room.take(3) as second, room.take(2) as third:
        assert (first, second, third) == (True, False, True)
    with room.take(10) as whole, room.take(1) as more:
        assert (whole, more) == (True, False)
