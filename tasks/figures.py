"""Draw the paper's figures, and evaluate its claims. DVC caches the result."""

from prefect import task

from misift.orchestration.options import UNCACHED
from misift.paper import publication

publish_results = task(**UNCACHED)(publication.publish_results)
