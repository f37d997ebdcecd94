"""The figures, the claims and their documentation page, from the scenarios' results."""

from pathlib import Path
from typing import Any

import numpy as np

from misift.paper.claims import evaluate_claims, render_claims_page
from misift.paper.figures import draw_figures
from misift.paper.params import Params
from misift.paper.results import DATASET, ScenarioResult
from misift.system.files import replace_json, write_atomically


def publish_results(params: Params) -> list[dict[str, Any]]:
    """Write reports/figures, reports/claims.json and docs/paper.md, and return the claims."""
    results = [ScenarioResult.read(name, scenario) for name, scenario in params.scenarios.items()]
    images = np.load(DATASET)["x_train"]
    figures = dict(draw_figures(results, images))
    claims = evaluate_claims(results)
    with write_atomically(Path("reports/figures")) as staging_path:
        staging_path.mkdir()
        for name, figure in figures.items():
            figure.savefig(staging_path / name, dpi=90, metadata={"Software": None})
    replace_json(Path("reports/claims.json"), claims)
    page = render_claims_page(claims, results, params.dataset, list(figures))
    with write_atomically(Path("docs/paper.md")) as staging_path:
        staging_path.write_text(page, "utf-8", newline="\n")
    return claims
