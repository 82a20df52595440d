"""Forecast a reactor from its records with the staged ensemble, and trace a predicted failure to its cause.

With no file, the reactor is simulated, and its last ten days are too cold for the nitrifiers:

    python cases/staged.py

With your own table, name the inputs and each stage. If you name none, it needs the granular preset's columns.

    python cases/staged.py plant.csv --inputs flow BOD --stage MLSS --stage SVI --stage NH4 PO4 --upper NH4=5
"""

import argparse
from pathlib import Path

import jaxuop as uop
from jaxuop.learn import Chain, granular_chain, granular_reactor
from jaxuop.learn.validation import holdout


def limit(text):
    name, _, value = text.rpartition("=")
    return name, float(value)


def arguments(argv):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("table", nargs="?", type=Path, help="a CSV or Excel file, with a row for each time")
    parser.add_argument("--inputs", nargs="+", help="the columns known for the day to be predicted")
    parser.add_argument("--stage", nargs="+", action="append", help="one stage's outputs; repeat it in order")
    for side in ("lower", "upper"):
        parser.add_argument(f"--{side}", nargs="+", type=limit, action="extend", metavar="NAME=VALUE")
    parser.add_argument("--paper", action="store_true", help="hold out a shuffled 15%%, not the last 20%%")
    parser.add_argument("--quick", action="store_true", help="search fewer networks and settings")
    parser.add_argument("--days", type=int, default=475, help="the length of the simulated record")
    parser.add_argument("--out", type=Path, default=Path("results"))
    args = parser.parse_args(argv)
    if bool(args.inputs) != bool(args.stage):
        parser.error("give both --inputs and --stage, or neither")
    return args


def main(argv=None):
    args = arguments(argv)
    if args.table:
        record = uop.read(args.table)
    else:
        print("The record is simulated. Its last ten days are at 14 degC.")
        record = granular_reactor(args.days, upset={"temperature": 14}).measured
    settings = {"split": "shuffled" if args.paper else "forward", "quick": args.quick}
    settings |= {side: dict(given) for side in ("lower", "upper") if (given := getattr(args, side))}
    chain = Chain(args.inputs, args.stage, **settings) if args.stage else granular_chain(**settings)

    train, held = holdout(len(record), 0.15 if args.paper else 0.2, shuffle=args.paper)
    print(chain.fit(record.iloc[train]))
    scores = chain.score(record, held)
    print(f"\nOn the {len(held)} rows held out:\n{scores.to_string(float_format='{:.4g}'.format)}")

    if chain.lower or chain.upper:
        failures = chain.failures(record)
        failures = failures[failures.index.isin(record.index[held])]
        print(f"\nPredicted failures in those rows: {len(failures)}")
        for quantity, found in failures.groupby("quantity"):
            print(f"\nThe latest of {len(found)}: {chain.trace(record, quantity, found.index[-1])}")

    args.out.mkdir(parents=True, exist_ok=True)
    chain.plot(record if args.paper else record.iloc[held]).savefig(args.out / "staged_forecast.png", dpi=120)
    chain.plot_parity(record, held).savefig(args.out / "staged_parity.png", dpi=120)
    chain.save(args.out / "staged_chain.uop")
    print(f"\nThe figures and the chain are in {args.out}")
    return scores


if __name__ == "__main__":
    try:
        main()
    except (ValueError, OSError) as error:
        raise SystemExit(str(error)) from None
