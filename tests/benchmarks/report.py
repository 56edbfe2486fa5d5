"""Results as Markdown tables and as a chart."""

from .runners import OURS, RIVALS, RUNNERS


def figure(number):
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"


def duration(seconds):
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{figure(seconds * scale)} {unit}"


def verdict(target, met):
    return f"{target}: {'met' if met else 'MISSED'}"


def race(what, ours, peer, theirs, target):
    """A row of the second table, for our seconds against a peer's."""
    ratio = theirs / ours
    against = f"{peer} {duration(theirs)}"
    return (
        what,
        duration(ours),
        against,
        f"{figure(ratio)}×",
        verdict(f"{target}×", ratio >= target),
    )


def table(header, rows):
    rows = [header, ["---"] * len(header), *rows]
    widths = [max(map(len, column)) for column in zip(*rows)]
    lines = (" | ".join(map(str.ljust, row, widths)) for row in rows)
    return "\n".join(f"| {line} |" for line in lines)


def speed_up(row, ours):
    """The best rival's time over ours and that rival's name, or None if either was not timed."""
    seconds = row["seconds"]
    rivals = [name for name in RIVALS[ours] if name in seconds]
    if ours not in seconds or not rivals:
        return None
    best = min(rivals, key=seconds.get)
    return seconds[best] / seconds[ours], best


def time_table(rows, peak):
    names = [n for n in RUNNERS if any(n in row["seconds"] or n in row["errors"] for row in rows)]

    def cell(row, name):
        if name not in row["seconds"]:
            return "failed" if name in row["errors"] else ""
        seconds = row["seconds"][name]
        share = f" ({row['flops'] / seconds / peak:.0%})" if row["flops"] else ""
        return figure(seconds * 1e6) + share

    cells = [[row["name"], row["shape"], *(cell(row, name) for name in names)] for row in rows]
    return table(["Workload", "Shape", *names], cells)


def ratio_table(rows):
    def cells(row, ours):
        if not (found := speed_up(row, ours)):
            return ["", ""]
        ratio, rival = found
        target = row["targets"][ours]
        return [f"{ratio:.2f}× {rival}", verdict(f"{target}×", ratio >= target)]

    header = ["Workload", *(title for ours in OURS for title in (f"`{ours}`", "Target"))]
    return table(header, [[r["name"], *(c for o in OURS for c in cells(r, o))] for r in rows])


def markdown(results):
    machine, rows = results["machine"], results["steps"]
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    settings = "".join(f" {name}={value}." for name, value in machine["settings"].items())
    seed = "" if results["seed"] is None else f" Shapes drawn from seed {results['seed']}."
    parts = [f"{machine['processor']}, {machine['cores']} cores. {versions}.{settings}{seed}"]
    if rows:
        parts += [
            "Microseconds a step. In brackets, the rate of its matrix products as a share of the "
            f"machine's measured peak, {machine['peak'] / 1e9:.0f} GFLOP/s.",
            time_table(rows, machine["peak"]),
        ]
    if any(speed_up(row, ours) for row in rows for ours in OURS):
        absent = [n for n in RIVALS["fit"] if not any(n in row["seconds"] for row in rows)]
        caveat = f" Not timed, so left out: {', '.join(absent)}." if absent else ""
        parts += [f"The best peer's time divided by ours.{caveat}", ratio_table(rows)]
    if results["others"]:
        parts.append(table(["What", "minigrad", "Against", "Result", "Target"], results["others"]))
    return "\n\n".join(parts + failures(results))


def failures(results):
    errors = [
        (f"{row['name']}, {n}", e) for row in results["steps"] for n, e in row["errors"].items()
    ]
    return [f"FAILED {what}: {error}" for what, error in [*errors, *results["errors"].items()]]


def chart(results, path):
    """Bars for the speed-ups, from 1× so that a loss points the other way."""
    from matplotlib.figure import Figure

    rows = results["steps"]
    picture = Figure(figsize=(10, 1.4 + 0.3 * len(rows)), layout="constrained")
    titles = {
        "jit": "jit, against the best per-call peer",
        "fit": "fit, against the best peer",
        "eager": "eager, against PyTorch eager",
    }
    for ax, ours in zip(picture.subplots(1, 3, sharex=True, sharey=True), OURS):
        for place, row in enumerate(rows):
            if found := speed_up(row, ours):
                ratio = found[0]
                ax.barh(place, ratio - 1, left=1, color="#3b7dc4" if ratio >= 1 else "#c9483b")
                edge = ax.get_yaxis_transform()
                ax.text(1.02, place, f"{ratio:.2f}×", transform=edge, va="center")
        ax.axvline(1, color="grey", linewidth=0.8)
        ax.set_xscale("log", base=2)
        ax.use_sticky_edges = False
        ax.margins(x=0.06)
        ax.xaxis.set_major_formatter("{x:g}×")
        ax.set_title(titles[ours], fontsize=11)
    ax.set_yticks(range(len(rows)), [row["name"] for row in rows])
    ax.invert_yaxis()
    machine = results["machine"]
    picture.supxlabel(
        f"The peer's time divided by minigrad's. {machine['processor']}, {machine['cores']} cores.",
        fontsize=10,
    )
    picture.savefig(path)
