"""The service's figures, on loopback. Needs Linux, wrk, and for `speed` dlib and its model.

python benchmarks/http_service.py speed       against FastAPI with dlib
python benchmarks/http_service.py startup     time until ready, and memory
python benchmarks/http_service.py overload    ten times its capacity
python benchmarks/http_service.py soak        memory over many requests
python benchmarks/http_service.py sigterm     shutting down under load
"""

import argparse
from pathlib import Path

from http_figures import endurance, speed
from peers.markdown import print_table

FIGURES = {
    "speed": (speed.compare, 4),
    "startup": (speed.start_up, 1),
    "overload": (endurance.overload, 60),
    "soak": (endurance.soak, 5),
    "sigterm": (endurance.sigterm, 3),
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("figure", choices=FIGURES)
    parser.add_argument("--seconds", type=int, help="the length of each run of load")
    parser.add_argument("--requests", type=int, default=200_000, help="for soak")
    parser.add_argument(
        "--photos",
        type=Path,
        default=Path(__file__).parents[2] / "shared/data/photos",
        help="a folder of photos with a boxes.csv",
    )
    args, flags = parser.parse_known_args()
    args.flags = flags  # These go to `facepin serve`.
    measure, seconds = FIGURES[args.figure]
    args.seconds = args.seconds or seconds
    print_table(measure(args))


if __name__ == "__main__":
    main()
