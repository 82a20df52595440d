"""The dosing tool on simulated plants and on measured records, and its swarm beside a NumPy loop.

python benchmarks/dosing.py [plants | records | swarm | models]
"""

import argparse
import time

import jax
import numpy as np
import pandas as pd
from harness import report, shared, timed

from jaxuop.learn import dosing
from jaxuop.learn.dosing.swarm import LEARNING_RATE, TOP_SPEED, Sample
from jaxuop.learn.validation import last_value
from jaxuop.report.metrics import rmse

LIMIT = 0.8


class FlocculatingPlant:
    """A second kind of plant, which shares only its weather with those that the tool was developed on.

    Particles stick where the coagulant has partly covered them, come apart again when it covers them
    fully, and flocculate by Smoluchowski's law. The operator reads doses off a turbidity chart in whole
    mg/L every other hour, and adds more after a high reading. Sensors drop out, and sometimes spike.
    """

    RAW, DOSE, SETTLED = dosing.SimulatedPlant.RAW, dosing.SimulatedPlant.DOSE, dosing.SimulatedPlant.SETTLED

    def __init__(self, seed):
        random = np.random.default_rng(seed)
        raw = dosing.SimulatedPlant(seed=seed).records[list(self.RAW)]
        turbidity, temperature, ph, organics, flow = raw.to_numpy().T
        charge = random.uniform(2.5, 3.5) * turbidity**0.4 + random.uniform(60, 110) * organics + 3 * (ph - 7)
        contact = random.uniform(3.6, 4.2) * (turbidity / 7) ** 0.17 * 1.004 ** (temperature - 14)
        self.water = pd.DataFrame({"turbidity": turbidity, "charge": charge}, raw.index)
        self.water["contact"] = contact * (2000 / flow) ** 0.1
        self.water["scatter"] = np.exp(0.06 * random.standard_t(6, len(raw)))
        delay, chart = int(random.integers(1, 5)), random.uniform(1.2, 1.35) * np.median(charge)

        doses, settled = np.empty(len(raw)), np.full(len(raw) + delay, np.nan)
        for hour, water in enumerate(self.water.itertuples()):
            if hour % 2 == 0:
                worry = 1.15 if settled[hour - 1] > 0.65 else 1.0
                dose = round(chart * (water.turbidity / 8) ** 0.3 * worry * random.lognormal(0, 0.13))
            doses[hour], settled[hour + delay] = dose, self._respond(water, dose)
        spikes = np.where(random.random(len(raw)) < 0.002, 4, 1)
        self.records = raw.mask(random.random(raw.shape) < 0.003)
        self.records[self.DOSE], self.records[self.SETTLED] = doses, (settled[: len(raw)] * spikes).round(2)

    def settled(self, doses):
        return self._respond(self.water.loc[doses.index], doses)

    @staticmethod
    def _respond(water, dose):
        covered = 1 - 0.5 ** (dose / water.charge / 1.25)
        sticking = (4 * covered * (1 - covered)) ** 2
        return (0.15 + water.turbidity * np.exp(-water.contact * sticking)) * water.scatter


def plants():
    """Seeds, settings and a response that took no part in the tool's development."""
    random = np.random.default_rng(1000)
    trials = {}
    for seed, response in enumerate(4 * ["exponential", "sigmoid", "power"], 1000):
        overdose, generosity, variation, unseen = random.uniform([0.2, 1.2, 0.08, 0], [1.5, 1.6, 0.2, 0.06])
        delay, mixing = int(random.integers(0, 5)), random.uniform(0, 0.5)
        settings = (response, overdose, generosity, variation, unseen, delay, mixing)
        trials[f"{response} {seed}"] = dosing.SimulatedPlant(8760, seed, *settings)
    trials |= {f"flocculating {seed}": FlocculatingPlant(seed) for seed in range(2000, 2008)}
    for name, plant in trials.items():
        past, future = plant.records.iloc[:7008], plant.records.iloc[7008:]
        tool, seconds = timed(lambda: dosing.Dosing(plant.RAW, plant.DOSE, {plant.SETTLED: LIMIT}).fit(past))  # noqa: B023
        try:
            ours, theirs = tool.advise(future[list(plant.RAW)])["dose"], future[plant.DOSE]
        except dosing.Refusal as refusal:
            report(name, refused=str(refusal))
            continue
        met, operator_met = (np.mean(plant.settled(doses) <= LIMIT) for doses in (ours, theirs))
        saving = 1 - ours.sum() / theirs.sum()
        reached = bool(met >= max(operator_met, 0.95) and saving >= 0.1)
        report(name, met=met, operator_met=operator_met, saving=saving, reached=reached, fit_cpu_s=seconds)


def records():
    """The last 20% of two measured records."""
    folder = shared() / "data/plants"
    ontario = pd.read_csv(folder / "ontario_daily.csv", index_col="Date", parse_dates=True).loc["2017":]
    raw = ["[Raw] Flow", "[Raw] Mean Turbidity", "[Raw] Temperature", "[Raw] pH"]
    dose, split = "[Chem] Polyaluminum Chloride Dose [mg/L]", round(0.8 * len(ontario))
    tool = dosing.Dosing(raw, dose, {"[Filt] Mean Turbidity": 0.1})
    report("ontario dose", rmse=dosing.compare(tool, ontario)["RMSE"].to_dict())
    day_old = ontario.assign(**{name: ontario[name].shift() for name in ontario if name.startswith("[Raw]")})
    report(
        "ontario dose, from the day before alone",
        rmse=dosing.compare(tool, day_old, "ridge")["RMSE"].to_dict(),
    )
    print(tool.fit(ontario.iloc[:split]))

    scada = pd.read_excel(
        folder / "scada_export.xlsx", header=1, skiprows=[2], index_col=0, engine="openpyxl"
    )
    scada = scada.rename(columns=str.strip).set_axis(pd.to_datetime(scada.index))
    raw = ["Plant Influent Flow", "Raw Water Turbidity", "Raw Water pH", "Raw Water Temperature"]
    settled, split = "Settled Water Turbidity", round(0.8 * len(scada))
    tool = dosing.Dosing(raw, "Aluminum Sulfate Dose", {settled: LIMIT}, horizon=8).fit(scada.iloc[:split])
    observed = scada[settled].iloc[split:]
    ours, naive = tool.forecast(scada.iloc[split:]), last_value(scada[settled], 8).iloc[split:]
    report("settled turbidity in 2 h", rmse=rmse(observed, ours), last_value_rmse=rmse(observed, naive))
    print(tool)


def numpy_swarm(swarm, draws, training, validation):
    """One repetition in NumPy: the same float32 arithmetic, with the whole swarm in each operation."""
    hidden = swarm.hidden

    def forward(weights, sample):
        units = np.tanh(weights[: -hidden - 1].reshape(hidden, -1) @ sample.inputs)
        return units, weights[-hidden - 1 : -1] @ units + weights[-1] - sample.targets

    def errors_at(positions):
        inner = positions[:, : -hidden - 1].reshape(len(positions) * hidden, -1)
        units = np.tanh(inner @ training.inputs).reshape(len(positions), hidden, -1)
        outputs = (positions[:, None, -hidden - 1 : -1] @ units)[:, 0] + positions[:, -1:]
        return (outputs - training.targets) ** 2 @ training.shares

    positions, speeds, pulls = draws
    best, least = positions, errors_at(positions)
    for own, social in pulls:
        towards = own * (best - positions) + social * (best[least.argmin()] - positions)
        speeds = np.clip(speeds + swarm.learning_factor * towards, -TOP_SPEED, TOP_SPEED)
        positions = positions + speeds
        errors = errors_at(positions)
        best, least = np.where((errors < least)[:, None], positions, best), np.minimum(errors, least)

    kept = weights = best[least.argmin()]
    least, mean, square = forward(weights, validation)[1] ** 2 @ validation.shares, 0, 0
    for epoch in range(1, swarm.epochs + 1):
        units, errors = forward(weights, training)
        errors = 2 * errors * training.shares
        inner = ((1 - units**2) * errors) @ training.inputs.T * weights[-hidden - 1 : -1, None]
        gradient = np.concatenate([inner.ravel(), units @ errors, [errors.sum()]])
        mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
        step = mean / (1 - 0.9**epoch) / (np.sqrt(square / (1 - 0.999**epoch)) + 1e-8)
        weights = weights - LEARNING_RATE * step
        if (error := forward(weights, validation)[1] ** 2 @ validation.shares) < least:
            kept, least = weights, error
    return kept


def swarm():
    """The paper's sizes: 8 inputs, and 447 rows, of which a fifth validate."""
    plant, swarm = dosing.SimulatedPlant(), dosing.Swarm()
    table = plant.records.assign(feedback=plant.records[plant.SETTLED].shift(-2))
    table = table.assign(change=table[plant.RAW[0]].diff()).dropna().sample(447, random_state=0)
    table = 2 * (table - table.min()) / (table.max() - table.min()) - 1
    rows, doses = (
        table[[*plant.RAW, "change", plant.SETTLED, "feedback"]].to_numpy(),
        table[plant.DOSE].to_numpy(),
    )
    samples = [Sample.of(rows[k], doses[k], np.ones(len(k))) for k in np.split(np.arange(447), [358])]

    def ours():
        return swarm.train(*samples, repetitions=100)[0]

    def loop():
        return np.stack(
            [numpy_swarm(swarm, draws, *samples) for draws in zip(*swarm.draw(8, 100, 0), strict=True)]
        )

    _, cold = timed(ours, clock=time.perf_counter)
    (fast, warm), (slow, numpy_s) = (timed(each, 3, time.perf_counter) for each in (ours, loop))
    errors = [np.median([rmse(doses[358:], p) for p in swarm.predict(w, rows[358:])]) for w in (fast, slow)]
    figures = {"cold_s": cold, "warm_s": warm, "numpy_s": numpy_s, "speedup": numpy_s / warm}
    figures["speedup_for_each_core"] = timed(loop)[1] / timed(ours, 3)[1]
    report("100 swarm repetitions", **figures, median_rmse=errors[0], numpy_median_rmse=errors[1])


def models():
    plant = dosing.SimulatedPlant(hours=10_000)
    tool = dosing.Dosing(plant.RAW, plant.DOSE, {plant.SETTLED: LIMIT})
    table, cold = timed(lambda: dosing.compare(tool, plant.records), clock=time.perf_counter)
    _, warm = timed(lambda: dosing.compare(tool, plant.records), clock=time.perf_counter)
    print(table.round(3).to_string())
    report("all models on 10,000 rows", cold_s=cold, warm_s=warm)


if __name__ == "__main__":
    jax.config.update("jax_enable_compilation_cache", False)  # So that cold times include compilation.
    parts = {part.__name__: part for part in (swarm, models, plants, records)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=parts)
    chosen = parser.parse_args().part
    for part in [parts[chosen]] if chosen else parts.values():
        part()
