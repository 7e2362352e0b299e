"""Routed clocks: hwnn beside alkaid at the same latency, and hwnn's `--mhz` beside what it reaches."""

import argparse
import tempfile
from pathlib import Path

import networks
import peer_alkaid
from measuring import print_heading, print_row
from peer_cache import add_cache_arguments, cached, tool_versions

import hwnn

DEVICES = {"ice40": "hx8k", "ecp5": "25k"}
FIGURES = "logic_cells", "flip_flops", "fits", "router", "fmax_mhz"


def figures(measurement):
    return {name: getattr(measurement, name) for name in FIGURES}


def routing(arguments, family):
    return {"device": DEVICES[family], "router": arguments.router, "seed": arguments.seed}


def measure_peer(arguments, network, family, stages):
    with tempfile.TemporaryDirectory() as folder:
        verilog = peer_alkaid.write_verilog(network, Path(folder, "peer.v"), stages).read_text()
    options = {**routing(arguments, family), "flatten": not arguments.noflatten}
    return cached(
        arguments.cache,
        ("clock", verilog, options),
        lambda: figures(hwnn.measure(verilog, network.name, family, **options)),
    )


def clock(found, router):
    if found["fmax_mhz"] is None:
        return "not routed" if found["fits"] else "does not fit"
    return f"{found['fmax_mhz']:.1f}" + f" ({found['router']})" * (found["router"] != router)


def columns(found, router):
    return clock(found, router), f"{found['logic_cells']:,}", f"{found['flip_flops']:,}"


def compare(arguments, cases):
    both = (name for side in ("alkaid", "hwnn") for name in (f"{side}, MHz", "Cells", "Flip-flops"))
    print_heading("Network", "Device", "Latency", *both, "As fast, and smaller")
    for network, family in cases:
        for stages in arguments.stages:
            peer = measure_peer(arguments, network, family, stages)
            row = [network.name, DEVICES[family], stages, *columns(peer, arguments.router)]
            if not arguments.peer_only:
                ours = figures(
                    hwnn.synthesise(network, stages=stages, family=family, **routing(arguments, family))
                )
                as_fast = ours["fmax_mhz"] and ours["fmax_mhz"] >= (peer["fmax_mhz"] or 0)
                wins = as_fast and ours["logic_cells"] < peer["logic_cells"]
                row += [*columns(ours, arguments.router), "yes" if wins else "no"]
            print_row(*row)


def aim(arguments, cases):
    print_heading("Network", "Device", "Asked, MHz", "Routed, MHz", "Cells", "Flip-flops", "Latency", "Met")
    for network, family in cases:
        for mhz in arguments.mhz:
            done = hwnn.synthesise(network, mhz=mhz, family=family, **routing(arguments, family))
            met = "yes" if done.meets_target else "no"
            found = columns(figures(done), arguments.router)
            print_row(network.name, DEVICES[family], f"{mhz:g}", *found, done.latency, met)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("inputs", type=Path, help="a folder that holds data/, and perhaps networks/")
    parser.add_argument("--networks", nargs="+", default=["regression", "sparse"], help="by name")
    parser.add_argument("--families", nargs="+", choices=DEVICES, default=list(DEVICES))
    parser.add_argument("--stages", nargs="*", type=int, default=[3, 6])
    parser.add_argument("--mhz", nargs="*", type=float, default=[25, 50, 100])
    parser.add_argument("--seed", type=int, default=0, help="the placer's")
    parser.add_argument("--router", choices=["router2", "router1"], default="router1")
    parser.add_argument("--noflatten", action="store_true", help="map each of alkaid's modules on its own")
    add_cache_arguments(parser)
    arguments = parser.parse_args()
    available = *networks.given(arguments.inputs), *networks.fresh(arguments.inputs)
    by_name = {network.name: network for network in available}
    if not set(arguments.networks) <= by_name.keys():
        parser.error(f"choose --networks from {', '.join(by_name)}")
    chosen = [by_name[name] for name in arguments.networks]
    cases = [(network, family) for family in arguments.families for network in chosen]
    compare(arguments, cases)
    if not arguments.peer_only:
        aim(arguments, cases)
    print(
        f"\nBoth are routed between the same registers, by {arguments.router} with seed {arguments.seed}. "
        f"hwnn's cores can stall and have a reset; alkaid's have neither. {tool_versions()}."
    )


if __name__ == "__main__":
    main()
