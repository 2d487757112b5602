"""Forecast Mauna Loa's CO2 for 20 years, with ordinary dropout and with MC dropout, through ReLU and through tanh.

DATA is a CSV file with the columns `year,ppm`, the year as a decimal such as 1958.2. NOAA's Global
Monitoring Laboratory publishes such readings. The default is Keeling and Whorf's weekly series, from statsmodels.
"""

import math
import sys
from pathlib import Path

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor, nn

import vision_uq
from program import Options, Row, at_least, progress, read_table, report

ACTIVATIONS = {"ReLU": nn.ReLU, "tanh": nn.Tanh}
FORECAST_YEARS, LAYERS, DROPOUT, BATCH, LEVEL = 20, 4, 0.1, 64, 0.95


def read(path: Path | None) -> tuple[Tensor, Tensor]:
    """Years and ppm, each (N,), in the order of time."""
    if path:
        table = read_table(path, "rows of year,ppm", delimiter=",", comments=("#", "year", "Year"), usecols=(0, 1))
    else:
        from statsmodels.datasets import co2

        series = co2.load_pandas().data["co2"].dropna()
        table = np.c_[series.index.year + series.index.day_of_year / 365.25, series]
    if not ((table[:, 0] > 1800) & (table[:, 0] < 2200)).all():
        sys.exit(f"The first column of {path} must be the year, as a decimal such as 1958.2.")
    if (table[:, 1] <= 0).any():
        sys.exit(f"{path} has a reading that is not positive. Leave out the rows that mark a gap.")
    years, ppm = torch.from_numpy(table[table[:, 0].argsort()]).T
    return years, ppm


def train(x: Tensor, y: Tensor, activation: str, width: int, steps: int) -> nn.Module:
    torch.manual_seed(0)
    layers: list[nn.Module] = []
    for inputs in (x.shape[1], *[width] * (LAYERS - 1)):
        layers += [nn.Linear(inputs, width), ACTIVATIONS[activation](), nn.Dropout(DROPOUT)]
    net = nn.Sequential(*layers, nn.Linear(width, 1), nn.Flatten(0))
    optimiser = torch.optim.Adam(net.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 5e-4, total_steps=steps)
    for _ in progress(range(steps), f"Training with {activation}"):
        rows = torch.randint(len(x), (BATCH,))
        optimiser.zero_grad()
        nn.functional.mse_loss(net(x[rows]), y[rows]).backward()
        optimiser.step()
        schedule.step()
    return net.eval()


@torch.no_grad()
def forecast(net: nn.Module, x: Tensor, y: Tensor, seen: Tensor, samples: int) -> Tensor:
    """Ordinary dropout's answer, MC dropout's, and the ends of its band: (4, N). The noise is the training error's."""
    ordinary = net(x)
    noise_precision = 1 / (ordinary - y)[seen].square().mean()
    result = vision_uq.MCDropout(net).regress(x, samples, noise_precision=noise_precision)
    return torch.stack([ordinary, result.mean, *result.interval(LEVEL)])


def score(years: Tensor, ppm: Tensor, seen: Tensor, curves: Tensor) -> Row:
    ordinary, mean, lower, upper = curves
    inside, last_year = (float((upper - lower)[rows].mean()) for rows in (seen, years > years[-1] - 1))
    return {
        "ordinary RMSE": float((ordinary - ppm)[~seen].square().mean().sqrt()),
        "MC RMSE": float((mean - ppm)[~seen].square().mean().sqrt()),
        "band in the data": inside,
        "band in the last year": last_year,
        "ratio": last_year / inside,
        "later readings": int((~seen).sum()),
        "covered": int(((lower <= ppm) & (ppm <= upper))[~seen].sum()),
    }


def plot(pair: tuple[Axes, Axes], name: str, years: Tensor, ppm: Tensor, seen: Tensor, curves: Tensor) -> None:
    for axes, curve, method in zip(pair, curves[:2], ("ordinary dropout", "MC dropout"), strict=True):
        axes.plot(years[seen], ppm[seen], ".", color="black", markersize=1.5, label="training readings")
        axes.plot(years[~seen], ppm[~seen], ".", color="tab:red", markersize=1.5, label="later readings")
        axes.plot(years, curve, linewidth=0.8, label="prediction")
        axes.set_title(f"{name}, {method}")
    pair[1].fill_between(years, curves[2], curves[3], alpha=0.25, label=f"{LEVEL:.0%} band")
    pair[0].set_ylabel("CO2 (ppm)")
    pair[1].legend(markerscale=5, loc="upper left")


def main(words: list[str] | None = None) -> None:
    parser = Options("co2_forecast", __doc__)
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--width", type=at_least(1), default=1024)
    parser.add_argument("--steps", type=at_least(1), default=3000)
    parser.add_argument("--samples", type=at_least(2), default=200)
    options = parser.read(words)
    years, ppm = read(options.data)
    if (seen := years <= years[-1] - FORECAST_YEARS).sum() < 2:
        sys.exit(f"The readings must span more than {FORECAST_YEARS} years, since that many are held out.")
    # The time of year is an input too. From the date alone, a net takes far longer to learn the seasons.
    time, season = (years - years[seen].mean()) / years[seen].std(), years * math.tau
    x = torch.stack([time, season.sin(), season.cos()], dim=1).float()
    scale, centre = torch.std_mean(ppm[seen])
    y = ((ppm - centre) / scale).float()

    rows, figure = [], Figure((10, 6), layout="constrained")
    for name, pair in zip(ACTIVATIONS, figure.subplots(2, 2, sharex=True, sharey=True), strict=True):
        net = train(x[seen], y[seen], name, options.width, options.steps)
        curves = forecast(net, x, y, seen, options.samples) * scale + centre
        rows.append({"activation": name} | score(years, ppm, seen, curves))
        plot(pair, name, years, ppm, seen, curves)
    line = np.polynomial.Polynomial.fit(years[seen].numpy(), ppm[seen].numpy(), 1)(years[~seen].numpy())
    baseline = {"baseline": "a straight line", "RMSE": float(np.sqrt(np.mean((line - ppm[~seen].numpy()) ** 2)))}
    report(options.out, figure, forecasts=rows, baseline=[baseline])


if __name__ == "__main__":
    main()
