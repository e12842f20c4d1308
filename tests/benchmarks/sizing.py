"""How one week's sizing advice fares in the next week, on seeded workloads of several shapes."""

from tests.tracker.workloads import SHAPES, try_advice

TASKS = 300


def main():
    print(f"{'shape':12} {'advised':>8} {'attempts':>9} {'OOM kills':>10} {'saved':>6}")
    for shape in SHAPES:
        advised, attempts, killed, saved = try_advice(shape, TASKS)
        print(f"{shape:12} {advised:8} {attempts:9} {killed / attempts:10.2%} {saved:6.0%}")


if __name__ == "__main__":
    main()
