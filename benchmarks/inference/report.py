"""Prints the figures, and says which results are wrong."""

from collections.abc import Iterator

from .contenders import PEERS, TOLERANCES, width_of
from .measure import Row
from .models import exact_type


def ratio_to_peers(row: Row, rows: list[Row], phase: str) -> float | None:
    """Weft's time over the best peer's. The rows are of one workload and one width."""
    peers = [other.ms[phase] for other in rows if other.contender.engine in PEERS]
    is_weft = row.contender.engine.startswith("weft")
    return row.ms[phase] / min(peers) if peers and is_weft else None


def bandwidth_share(row: Row) -> float | None:
    if row.bandwidth is None:
        return None
    return row.sizes["token"] / (row.ms["decode"] / 1e3) / row.bandwidth


def cells_of(row: Row, rows: list[Row]) -> dict[str, str]:
    def text(value: float | None, form: str) -> str:
        return "-" if value is None else format(value, form)

    cells = {}
    for phase in ("call", "prompt", "decode"):
        if phase in row.ms:
            cells[f"{phase} ms"] = text(row.ms[phase], ".2f")
            cells[f"{phase}/peer"] = text(ratio_to_peers(row, rows, phase), ".2f")
    if row.bandwidth:
        cells["bandwidth"] = text(bandwidth_share(row), ".0%")
    cells["error"] = text(row.error, ".1e")
    cells["vs eager"] = text(row.disagreement, ".1e")
    weights = row.sizes.get("weights")
    cells["weights MiB"] = text(weights and weights / 2**20, ".0f")
    for when in ("first", "steady"):
        peak = row.sizes.get(when)
        cells[f"{when} peak"] = f"{peak / weights:.2f}x" if peak and weights else "-"
    return cells


def print_rows(rows: list[Row]) -> None:
    """The rows are of one workload and one width."""
    name, _, kind = rows[0].contender
    table = [cells_of(row, rows) for row in rows]
    widths = {title: max(len(title), 7) + 2 for title in table[0]}
    heading = f"{name}, {width_of(kind)}"
    print(f"\n{heading:27}" + "".join(title.rjust(width) for title, width in widths.items()))
    for row, cells in zip(rows, table, strict=True):
        line = "".join(cells[title].rjust(width) for title, width in widths.items())
        print(f"  {row.contender.engine:13}{row.contender.kind:12}{line}")
    if rows[0].bandwidth:
        print(f"  A streaming read reaches {rows[0].bandwidth / 1e9:.1f} GB/s.")
    for row in rows:
        if "decode_wait" in (ms := row.ms):
            print(
                f"  A token in {row.contender.kind} on weft: Python runs"
                f" {ms['decode'] - ms['decode_wait']:.1f} ms and waits {ms['decode_wait']:.1f};"
                f" the executor runs {ms['decode_execute']:.1f} meanwhile."
            )
    print(end="", flush=True)


def faults(rows: list[Row]) -> Iterator[str]:
    for row in rows:
        name, _, kind = contender = row.contender
        if not row.error <= contender.tolerance:
            yield f"{contender} differs by {row.error:.1e} from eager in {exact_type(name)}"
        # The same program differs only by rounding, which a language model does in bfloat16, and
        # which can move a quantised activation by a whole step.
        limit = TOLERANCES["f32" if kind == "f32" else "bf16"]
        if row.disagreement is not None and not row.disagreement <= limit:
            yield f"{contender} differs by {row.disagreement:.1e} from the same program on eager"
