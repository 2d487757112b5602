"""Time and peak memory of MC dropout: this library, a plain loop and the peers, on the same weights and inputs."""

import argparse
from dataclasses import dataclass
from functools import partial
from statistics import median

import torch

from benchmarks.contenders import OURS, OWN, PEERS, Contender, floor
from benchmarks.measuring import hardware, in_new_process, peak_megabytes, print_header, print_row, seconds
from benchmarks.models import CASES, Case
from vision_uq import MCDropout

MOST_REPEATS, SECONDS_OF_REPEATS = 25, 4.0
LONG_SECONDS = 15


@dataclass(frozen=True)
class Timing:
    seconds: float
    megabytes: float


@torch.no_grad()
def measure(case: Case, contender: Contender, samples: int, device: str) -> Timing:
    """The median over new images, since Baal's cache would recognise an old one."""
    torch.backends.cudnn.allow_tf32 = False
    generator, example = torch.Generator().manual_seed(0), torch.zeros(1, 3, *case.size, device=device)
    run = contender(case.model(device), samples, case.classifies, example)

    def once() -> float:
        return seconds(partial(run, torch.randn(1, 3, *case.size, generator=generator).to(device)))

    first, times = once(), list[float]()
    # Beside a call this long, warming up is small, and a repeat would double the length of the benchmark.
    if first > LONG_SECONDS:
        times.append(first)
    while len(times) < MOST_REPEATS and sum(times) < SECONDS_OF_REPEATS:
        times.append(once())
    return Timing(median(times), peak_megabytes(device))


@torch.no_grad()
def in_turns(case: Case, contenders: list[Contender], samples: int, device: str) -> list[float]:
    """Each one's median time as a multiple of the first one's. They take turns, so a busy machine slows all alike."""
    torch.backends.cudnn.allow_tf32 = False
    example = torch.zeros(1, 3, *case.size, device=device)
    runs = [contender(case.model(device), samples, case.classifies, example) for contender in contenders]
    rounds = [[seconds(partial(run, torch.randn_like(example))) for run in runs] for _ in range(1 + case.rounds)]
    return [median(times[index] / times[0] for times in rounds[1:]) for index in range(len(runs))]


def print_ratios(case: Case, rival: str, samples: int, device: str) -> None:
    floors = _floors(case, samples, device)
    contenders = [OWN[OURS], (OWN | PEERS)[rival], *floors]
    _, gain, *of_floors = in_new_process(in_turns, case, contenders, samples, device)
    print(f"\n{case.title}, in turns: {gain:.1f}x as fast as {rival}, and {1 / min(of_floors):.2f}x the floor's time.")


def _floors(case: Case, samples: int, device: str) -> list[Contender]:
    return [partial(floor, chunk=chunk) for chunk in (case.floor_chunks if device == "cpu" else (8, samples))]


def tracing_seconds(case: Case, device: str) -> float:
    mc, image = MCDropout(case.model(device)), torch.randn(1, 3, *case.size, device=device)
    return seconds(partial(mc.sample, image, 1)) - seconds(partial(mc.sample, image, 1))


def compare(case: Case, samples: int, device: str, with_peers: bool) -> None:
    print(f"\n{case.title}, {samples} samples, float32, {hardware(device)}\n")
    print_header("", "seconds", "peak MB")
    floors = _floors(case, samples, device)
    entrants, found = {**OWN, **(PEERS if with_peers else {})}, {}
    for name, contenders in {"floor": floors, **{name: [one] for name, one in entrants.items()}}.items():
        timings = [in_new_process(measure, case, contender, samples, device) for contender in contenders]
        found[name] = best = min(timings, key=lambda timing: timing.seconds)
        print_row([name, best.seconds, best.megabytes])
    rival = min(PEERS if with_peers else ["plain loop"], key=lambda name: found[name].seconds)
    print(f"\nTracing, once: {in_new_process(tracing_seconds, case, device):.1f} s.")
    print_ratios(case, rival, samples, device)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=list(CASES), default=list(CASES))
    parser.add_argument("--samples", type=int, default=40)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--no-peers", action="store_true", help="for an environment without benchmarks/peers.txt")
    parser.add_argument("--against", choices=[*OWN, *PEERS], help="give only the ratios, against this one")
    options = parser.parse_args()
    for name in options.cases:
        if options.against:
            print_ratios(CASES[name], options.against, options.samples, options.device)
        else:
            compare(CASES[name], options.samples, options.device, not options.no_peers)


if __name__ == "__main__":
    main()
