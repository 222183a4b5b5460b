"""Cores, memory and bandwidth for a rate of requests, from the figures that the docs record.

python benchmarks/sizing.py [RATE...]
"""

import argparse
import math
import re
from pathlib import Path

from peers.markdown import print_table

DOCS = Path(__file__).parents[1] / "docs"
PHOTOS = ("640 x 480", "4000 x 3000")
MEASURED_CORES = 2
TARGET_LOAD = 0.7  # the autoscaler's
RESERVED_GIB = 0.5  # a replica's request on Kubernetes
PACKET_OVERHEAD = 1538 / 1448  # Ethernet, IP and TCP around a full segment


def recorded(page: str, row: str) -> list[float]:
    """The numbers that the pattern `row` captures in a table of that page."""
    found = re.search(rf"^\| {row}", (DOCS / page).read_text(), re.MULTILINE)
    if not found:
        raise SystemExit(f"docs/{page} has no row like {row}")
    return [float(number.replace(",", "")) for number in found.groups()]


def size(photo: str, rate: int) -> dict[str, str]:
    """Replicas have one core each, and one of them is spare."""
    number = r"\s*([\d,.]+)\s*"
    upload_kb, served = recorded(
        "service-speed.md", rf"{photo}, one face \({number}KB\)\s*\|{number}"
    )
    gateway_ms, answer_kb = recorded("deployment.md", rf"{photo}\s*\|{number}\|{number}\|$")
    replicas = math.ceil(rate / (TARGET_LOAD * served / MEASURED_CORES)) + 1
    inward, outward = (rate * kb * 8e-6 * PACKET_OVERHEAD for kb in (upload_kb, answer_kb))
    return {
        "Requests a second": f"{rate:,} of {photo}",
        "Replicas, and cores": f"{replicas:,}",
        "Memory, GiB": f"{replicas * RESERVED_GIB:,g}",
        "Gateway cores": f"{math.ceil(rate * gateway_ms / 1000 / TARGET_LOAD):,}",
        "In, Gbit/s": f"{inward:,.2f}",
        "Out, Gbit/s": f"{outward:,.2f}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("rates", type=int, nargs="*", default=[1000, 100_000], metavar="RATE")
    args = parser.parse_args()
    print_table([size(photo, rate) for photo in PHOTOS for rate in args.rates])


if __name__ == "__main__":
    main()
