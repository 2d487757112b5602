"""Is a language model unsure of the sentence pairs on which people disagree?

DATA is chaosNLI_snli.jsonl or chaosNLI_mnli_m.jsonl, from github.com/easonnie/ChaosNLI. For each pair, 100 people said
whether the first sentence entails the second, contradicts it, or does neither. The model is downloaded on first use.
A run that was stopped goes on from its last batch.
"""

import hashlib
import json
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from matplotlib.figure import Figure
from scipy import optimize, special, stats

import vision_uq
from program import Options, Row, at_least, progress, report, with_interval

# In the order of the data's `label_dist`.
LABELS = ("entailment", "neutral", "contradiction")
BATCH = 16
# Each length of input is traced once, so pairs are padded to a multiple of this many tokens.
LENGTH_STEP = 5
MOST_TOKENS = 500
FOLDS = 5
PAIRS_SHOWN = 5


@dataclass(frozen=True)
class Pair:
    """Two sentences, and the share of people who gave each of the `LABELS`."""

    premise: str
    hypothesis: str
    people: tuple[float, ...]


def read_pairs(path: Path) -> list[Pair]:
    try:
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    except (OSError, UnicodeError) as error:
        sys.exit(f"{path} should be one of ChaosNLI's files, in UTF-8: {error}")
    pairs = []
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            item = json.loads(line)
            people = tuple(map(float, item["label_dist"]))
            pair = Pair(item["example"]["premise"].strip(), item["example"]["hypothesis"].strip(), people)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            sys.exit(f"Line {number} of {path} should be JSON with a premise, a hypothesis and label_dist: {error!r}")
        if len(people) != len(LABELS) or min(people) < 0 or not abs(sum(people) - 1) < 0.01:
            sys.exit(f"In line {number} of {path}, label_dist should be three shares that add up to 1, not {people}.")
        pairs.append(pair)
    return pairs


class LanguageModel:
    """A model of `transformers` for natural language inference, with its tokenizer."""

    def __init__(self, name: str) -> None:
        try:
            self.tokenizer = transformers.AutoTokenizer.from_pretrained(name)
            self.net = transformers.AutoModelForSequenceClassification.from_pretrained(name).eval()
        except (OSError, ValueError) as error:
            sys.exit(f"--model {name} does not load: {str(error).splitlines()[0]}")
        columns = {label.lower(): column for column, label in self.net.config.id2label.items()}
        if set(columns) != set(LABELS):
            sys.exit(f"--model {name} has the classes {', '.join(columns)}. Give one with {', '.join(LABELS)}.")
        self.columns = [columns[label] for label in LABELS]
        self.name = name
        self.mc = vision_uq.MCDropout(self.net, chunk_size=2)

    def tokens(self, pairs: list[Pair], **padding: Any) -> Any:
        premises = [pair.premise for pair in pairs]
        hypotheses = [pair.hypothesis for pair in pairs]
        return self.tokenizer(
            premises, hypotheses, truncation=True, max_length=MOST_TOKENS, return_tensors="pt", **padding
        )

    def length(self, pair: Pair) -> int:
        return self.tokens([pair])["input_ids"].shape[1]

    def logits(self, pairs: list[Pair], samples: int, seed: int) -> np.ndarray:
        """(1 + samples, pairs, labels): the pass with dropout off, and then those with dropout on."""
        tokens = self.tokens(pairs, padding=True, pad_to_multiple_of=LENGTH_STEP)
        with torch.no_grad():
            one_pass = self.net(**tokens).logits
        sampled = self.mc.sample(tokens, samples, seed)
        return torch.cat([one_pass[None], sampled])[..., self.columns].double().numpy()


def batches_by_length(model: LanguageModel, pairs: list[Pair]) -> Iterator[list[Pair]]:
    """Of pairs that are sorted by length. All pairs of a batch are padded to the same multiple of `LENGTH_STEP`."""
    for _, group in groupby(pairs, lambda pair: (model.length(pair) - 1) // LENGTH_STEP):
        alike = list(group)
        yield from (alike[start : start + BATCH] for start in range(0, len(alike), BATCH))


def all_logits(model: LanguageModel, pairs: list[Pair], samples: int, folder: Path, anew: bool) -> np.ndarray:
    """As `LanguageModel.logits`. Each batch has masks of its own, and is saved in `folder` as soon as it is done."""
    folder.mkdir(exist_ok=True)
    parts = []
    for seed, batch in enumerate(progress(list(batches_by_length(model, pairs)), "Batches")):
        request = json.dumps([model.name, samples, seed, [(pair.premise, pair.hypothesis) for pair in batch]])
        path = folder / f"{hashlib.sha256(request.encode()).hexdigest()[:16]}.npy"
        if anew or not path.exists():
            np.save(folder / "unfinished.npy", model.logits(batch, samples, seed))
            (folder / "unfinished.npy").replace(path)
        parts.append(np.load(path))
    return np.concatenate(parts, axis=1)


def probabilities(logits: np.ndarray, temperature: float = 1.0) -> np.ndarray:
    """The mean softmax (pairs, labels) of logits (passes, pairs, labels)."""
    return special.softmax(logits / temperature, axis=2).mean(0)


def divergence(people: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """KL(people || predicted) for each pair, in nats."""
    return special.rel_entr(people, predicted).sum(1)


def best_temperature(logits: np.ndarray, people: np.ndarray) -> float:
    def cost(log_temperature: float) -> float:
        return divergence(people, probabilities(logits, np.exp(log_temperature))).mean()

    return float(np.exp(optimize.minimize_scalar(cost, bounds=(-2, 4)).x))


def tempered(logits: np.ndarray, people: np.ndarray) -> tuple[np.ndarray, float]:
    """Each fold's probabilities at the temperature that suits the other folds best, and the mean temperature."""
    folds = np.random.default_rng(0).permutation(len(people)) % FOLDS
    predicted = np.empty_like(people)
    temperatures = []
    for fold in range(FOLDS):
        inside = folds == fold
        temperatures.append(best_temperature(logits[:, ~inside], people[~inside]))
        predicted[inside] = probabilities(logits[:, inside], temperatures[-1])
    return predicted, float(np.mean(temperatures))


def score(name: str, predicted: np.ndarray, temperature: float, people: np.ndarray) -> Row:
    entropies = stats.entropy(predicted, axis=1), stats.entropy(people, axis=1)
    return {
        "method": name,
        **with_interval("KL", divergence(people, predicted)),
        "temperature": temperature,
        "agrees with the majority": float((predicted.argmax(1) == people.argmax(1)).mean()),
        "Spearman of entropies": float(stats.spearmanr(*entropies).statistic),
    }


def describe(pair: Pair, predicted: np.ndarray) -> Row:
    return {
        "premise": pair.premise,
        "hypothesis": pair.hypothesis,
        f"people: {' / '.join(LABELS)}": " / ".join(f"{share:.0%}" for share in pair.people),
        "sampling": " / ".join(f"{share:.0%}" for share in predicted),
    }


def draw(scores: list[Row], people: np.ndarray, sampled: np.ndarray) -> Figure:
    figure = Figure((10, 3.6), layout="constrained")
    bars, cloud = figure.subplots(1, 2)
    errors = [row["to"] - row["KL"] for row in scores]
    bars.barh([row["method"] for row in scores], [row["KL"] for row in scores], xerr=errors)
    bars.set(xlabel="KL divergence from people's labels (nats)")
    bars.invert_yaxis()
    cloud.scatter(stats.entropy(people, axis=1), stats.entropy(sampled, axis=1), s=8, alpha=0.5)
    cloud.plot([0, np.log(3)], [0, np.log(3)], color="grey", linestyle=":")
    cloud.set(xlabel="entropy of people's labels (nats)", ylabel="entropy by sampling (nats)")
    return figure


def main(words: list[str] | None = None) -> None:
    parser = Options("language_ambiguity", __doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="facebook/bart-large-mnli", help="a name or a folder; default: %(default)s")
    parser.add_argument("--pairs", type=at_least(FOLDS), default=500, help="the shortest; default: %(default)s")
    parser.add_argument("--samples", type=at_least(1), default=8, help="default: %(default)s")
    options = parser.read(words)
    pairs = read_pairs(options.data)
    if len(pairs) < options.pairs:
        sys.exit(f"{options.data} holds {len(pairs)} pairs, and --pairs asks for {options.pairs}.")
    model = LanguageModel(options.model)
    pairs = sorted(pairs, key=model.length)[: options.pairs]
    logits = all_logits(model, pairs, options.samples, options.out / "logits", anew=options.overwrite)

    people = np.array([pair.people for pair in pairs])
    sampled = probabilities(logits[1:])
    methods = {
        "one pass": (probabilities(logits[:1]), 1.0),
        "sampling": (sampled, 1.0),
        "one pass with a temperature": tempered(logits[:1], people),
        "sampling with a temperature": tempered(logits[1:], people),
    }
    scores = [score(name, *method, people) for name, method in methods.items()]
    costs = {name: divergence(people, predicted) for name, (predicted, _) in methods.items()}
    gains = [
        {"method": name, "against": rival, **with_interval("KL saved", costs[rival] - costs[name])}
        for name, rival in (
            ("sampling", "one pass"),
            ("sampling", "one pass with a temperature"),
            ("sampling with a temperature", "one pass with a temperature"),
        )
    ]
    by_entropy = [describe(pairs[index], sampled[index]) for index in stats.entropy(sampled, axis=1).argsort()]
    report(
        options.out,
        draw(scores, people, sampled),
        methods=scores,
        gains=gains,
        most_ambiguous=by_entropy[::-1][:PAIRS_SHOWN],
        least_ambiguous=by_entropy[:PAIRS_SHOWN],
    )


if __name__ == "__main__":
    main()
