"""The former name of `InvalidRequest`, until the API has moved to it."""

from podlight.model.query import InvalidRequest

WrongQuestion = InvalidRequest
