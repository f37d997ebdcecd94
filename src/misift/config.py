"""Every option, declared once. The CLI, the Python API and params.yaml derive from these models."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from misift.errors import InputError


def _parse_class_names(value: Any) -> list[str] | None:
    if value is None:
        return None
    return [str(name) for name in (value if isinstance(value, Iterable) and not isinstance(value, str) else [value])]


def is_url(value: object) -> bool:
    return isinstance(value, str) and re.match(r"[A-Za-z][\w+.-]+://", value) is not None


def parse_address(value: Any) -> Any:
    """A URL stays text, and anything else becomes a `Path`, which would collapse the URL's double slash."""
    if is_url(value):
        return Path(value.removeprefix("file://")) if value.startswith("file://") else value
    return Path(value) if isinstance(value, str | os.PathLike) else value


def make_absolute(address: Path | str) -> Path | str:
    return address.absolute() if isinstance(address, Path) else address


Address = Annotated[Path | str, BeforeValidator(parse_address)]
SourceFormat = Literal["folders", "table", "arrays", "idx", "webdataset", "coco", "yolo", "voc", "objects"]
Fraction = Annotated[float, Field(ge=0, le=1)]


class Config(BaseModel):
    """An immutable set of options that rejects unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    @classmethod
    def parse(cls, options: Mapping[str, Any]) -> Self:
        """Validate `options`; raise `InputError` naming each invalid key and its value."""
        try:
            return cls.model_validate(options)
        except ValidationError as error:
            messages = []
            for detail in error.errors():
                key, message = ".".join(map(str, detail["loc"])), detail["msg"].removeprefix("Value error, ")
                if detail["type"] == "extra_forbidden":
                    messages.append(f"{key}: unknown key")
                else:
                    messages.append(f"{key}: {message} (found: {detail['input']!r})" if key else message)
            raise InputError("; ".join(messages)) from None

    def select[Subset: Config](self, model: type[Subset]) -> Subset:
        """The options that `model` declares, so that unrelated ones stay out of a task's cache key."""
        return model.model_validate(self.model_dump(include=set(model.model_fields)))


class ColumnConfig(Config):
    label_column: str | None = Field(None, description="The label column, if its name is unusual.")
    image_column: str | None = Field(None, description="The column of paths, images or embeddings.")
    id_column: str | None = Field(None, description="The column of sample ids.")
    group_column: str | None = Field(None, description="A column, such as the supplier, to report noise by.")


class LabelConfig(Config):
    single_label: bool = Field(
        False, description="Each sample has one class, even if the data looks like multi-label data or masks."
    )


class ReadConfig(LabelConfig, ColumnConfig):
    source_format: SourceFormat | None = Field(None, description="The source's format, if it could be read as several.")
    allow_unmatched: bool = Field(
        False, description="Skip and count annotation files, list entries and splits that match no image."
    )
    include_unlisted: bool = Field(False, description="Also audit images that no split of a detection set lists.")
    image_directory: str | None = Field(
        None, description="The directory of a COCO or VOC source's images, relative to the source's directory."
    )
    box_encoding: Literal["box", "polygon", "xywh", "xyxy"] | None = Field(
        None, description="What a YOLO line of over five numbers is (box, polygon), or a bbox in objects (xywh, xyxy)."
    )
    box_frame: Literal["upright", "stored"] | None = Field(
        None,
        description="Whether boxes were drawn after or before EXIF rotation, if the declared size is the stored one.",
    )
    archive_encoding: str | None = Field(None, description="The encoding of a zip file's names, such as gbk or cp437.")


class SourceConfig(ReadConfig):
    rev: str | None = Field(None, description="Read the source at this revision of its DVC repository.")


class SeedConfig(Config):
    seed: int = Field(0, ge=0, lt=2**32, description="The random seed of the VAE. Scoring needs none.")


class VaeConfig(Config):
    latent: int = Field(16, ge=1, le=1024, description="The VAE's latent dimension.")


class EncoderConfig(SeedConfig, VaeConfig):
    effort: Literal["fast", "default", "thorough"] = Field("default", description="The compute budget for photos.")
    encoder: Annotated[str, BeforeValidator(os.fspath)] = Field(
        "auto", description="auto, vae, a timm model name, or a directory with a timm model."
    )
    image_size: int | None = Field(None, ge=8, le=1024, description="The encoder's input size in pixels.")
    precision: Literal["auto", "float32"] = Field(
        "auto", description="auto allows 8-bit weights for the default model on a CPU, and float16 with CUDA."
    )


class NamingConfig(EncoderConfig):
    class_names: Path | None = Field(
        None, description="A file that names or describes the classes, for a vision-language model to check labels by."
    )
    ignore_class_names: bool = Field(False, description="Never download or use the vision-language model.")


class NeighborConfig(Config):
    k: int = Field(5, ge=1, le=1000, description="The number of same-label neighbors in the score mi.")


class RetentionConfig(Config):
    drop_near_duplicates: bool = Field(False, description="Keep only the largest of the near copies within a split.")
    protect: Annotated[list[str] | None, BeforeValidator(_parse_class_names)] = Field(
        None, description="Exempt this class from automatic drops and relabels. May be repeated."
    )


class VerdictConfig(RetentionConfig):
    rule: Literal["calibrated", "mi"] = Field(
        "calibrated", description="mi is the paper's rule: a negative score is mislabeled."
    )
    keep: float | None = Field(
        None, gt=0, le=1, description="Keep this fraction of top scores instead of the unflagged samples."
    )
    per_class: bool = Field(False, description="Apply --keep within each class.")

    @model_validator(mode="after")
    def validate_per_class(self) -> Self:
        if self.per_class and self.keep is None:
            raise ValueError("per_class requires keep (found: keep=None)")
        return self


class AuditConfig(VerdictConfig, SeedConfig, NeighborConfig):
    pass


class ArrayAuditConfig(LabelConfig, AuditConfig):
    pass


class ClusterConfig(Config):
    dask: str | None = Field(None, description="The address of a Dask scheduler whose workers decode and embed.")


class CleanConfig(ClusterConfig, AuditConfig, NamingConfig, SourceConfig):
    pred_probs: Path | None = Field(
        None, description="Out-of-sample class probabilities from your own model: an .npy file or a table."
    )
    save_embeddings: bool = Field(False, description="Also write embeddings.npy, with one row per sample.")


class GateConfig(Config):
    max_noise: Fraction = Field(0.25, description="Reject above this fraction of wrong labels among new samples.")
    max_broken: Fraction = Field(0.1, description="Reject above this fraction of unreadable or corrupted new images.")
    max_poor: Fraction = Field(0.2, description="Reject above this fraction of bad captures among new images.")
    max_removed: Fraction = Field(0.1, description="Reject above this fraction of removed samples.")


class StoreConfig(ClusterConfig, GateConfig, RetentionConfig, NamingConfig, ReadConfig):
    append: bool = Field(False, description="A version holds only new samples, not a full snapshot.")


class IngestConfig(StoreConfig, SourceConfig):
    accept: bool = Field(False, description="Accept the version even if the gate rejects it.")


class RelabelConfig(Config):
    relabel: bool = Field(False, description="Apply confident suggestions instead of dropping those samples.")


class StageConfig(RelabelConfig, StoreConfig):
    decisions: Path | None = Field(None, description="A tracked CSV of decisions.")


class InboxConfig(StoreConfig):
    export_to: Address | None = Field(None, description="Export each accepted version into a subdirectory of this.")
    quiet_minutes: float | None = Field(
        None, ge=0, description="Ingest a version without _READY once it is unchanged for this long."
    )


class RunConfig(Config):
    version: str | None = Field(None, description="A store's version, instead of its current one.")
    source: Address | None = Field(None, description="The current path of the audited source, if it has moved.")


class BrowseConfig(RunConfig):
    port: int = Field(0, ge=0, le=65535, description="The port on loopback; by default a free one.")


class HandoffConfig(RunConfig):
    format: Literal["label-studio", "fiftyone"] = Field(description="The tool that will import the samples.")


class ExportConfig(RelabelConfig, RunConfig):
    decisions: Path | None = Field(None, description="A file of decisions to apply.")
    all_splits: bool = Field(False, description="Clean the test and validation splits too.")
    format: Literal["folders", "csv", "jsonl", "xlsx", "parquet", "webdataset", "coco", "yolo", "voc"] | None = Field(
        None, description="Write this format instead of the source's."
    )
    link: bool = Field(False, description="Create symbolic links to the source's image files instead of copies.")
    manifest_only: bool = Field(False, description="Write only the manifest or annotations, and no images.")

    @model_validator(mode="after")
    def validate_transfer(self) -> Self:
        if self.link and self.manifest_only:
            raise ValueError("link and manifest_only exclude each other (found: both)")
        return self


class Source(ReadConfig):
    """The location of a dataset, and how to read it."""

    path: Address
    rev: str | None = None
    root: Path | None = None  # the base of a table's relative paths, if it is not the table's directory
