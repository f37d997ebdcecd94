"""From what a user names to a `Source`."""

from collections.abc import Iterable
from pathlib import Path

from misift.config import Config, Source, SourceConfig, make_absolute, parse_address
from misift.errors import InputError
from misift.system.files import require_outside


def resolve_source(
    address: Path | str, config: Config, root: Path | None = None, *, outputs: Iterable[Path | str] = ()
) -> Source:
    """The source at the path or URL `address`, with the reading options of `config`. `outputs` must be outside it."""
    options = config.select(SourceConfig)
    path = parse_address(address)
    if options.rev is None and isinstance(path, Path) and not path.exists():
        raise InputError(f"{address} does not exist")
    source = Source(path=make_absolute(path), root=root, **dict(options))
    for output in outputs:
        require_outside(output, source.path)
    return source
