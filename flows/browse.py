"""Load the embeddings of a finished audit, for the review server."""

from collections.abc import Callable

import numpy as np
from prefect import flow

from misift.config import EncoderConfig
from misift.flows.encoding import Embedder, build_encoder
from misift.orchestration.eviction import use_cache
from misift.store.runs import Run


@flow(name="misift-browse", persist_result=False, validate_parameters=False)
def load_embeddings(get_run: Callable[[], Run]) -> np.ndarray:
    """From the store or the cache, or else by embedding again. `get_run` keeps the samples out of Prefect's records."""
    run = get_run()
    with use_cache():
        if run.store:
            embedder = Embedder(run.store.encoder_directory, run.store.list_shards())
        else:
            config = EncoderConfig.parse(run.summary.get("encoder_settings", {}))
            embedder = Embedder(build_encoder(run.dataset, config))
        return embedder.embed_dataset(run.dataset).values
