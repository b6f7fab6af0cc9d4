"""Gathers a run's facts for an export: its metadata, its card and its before/after sheet."""

import json
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from studio import __version__
from studio.data.pictures.model import Item
from studio.engine.contract import Context, ExportFormat
from studio.engine.devices import DTYPES
from studio.models.diffusion.exports import card
from studio.models.diffusion.exports.verified import Predict, write_verified
from studio.models.diffusion.family import Family, Request, Sampling, Usage
from studio.runs.numbering import COUNT
from studio.runs.previews import contact_sheet


@dataclass(frozen=True)
class Job:
    context: Context[Any]
    format: ExportFormat
    precision: str
    step: int
    training: list[Item]
    request: Request
    sampling: Sampling
    regularisation_count: int = 0


def _metadata(family: Family, job: Job) -> dict[str, str]:
    """The fields that web UIs show and sort by."""
    run, settings = job.context.run, job.context.settings
    tags = Counter(tag.strip() for item in job.training for tag in item.caption.split(",") if tag.strip())
    prediction = {"epsilon": "epsilon", "v_prediction": "v"}.get(family.scheduler().config.get("prediction_type"))
    fields = {
        "ss_output_name": run.name,
        "ss_sd_model_name": family.parts.base.name,
        "ss_network_dim": settings.rank,
        "ss_network_alpha": settings.rank,
        "ss_steps": job.step,
        "ss_learning_rate": settings.lr,
        "ss_num_train_images": len(job.training),
        "ss_text_encoder_lr": settings.text_encoder_lr,
        "ss_num_reg_images": job.regularisation_count,
        "ss_shuffle_caption": settings.shuffle_tags,
        "ss_keep_tokens": settings.keep_tags,
        "ss_training_started_at": run.record().created,
        "ss_tag_frequency": json.dumps({"dataset": dict(tags.most_common(200))}),
        "modelspec.sai_model_spec": "1.0.1",
        "modelspec.implementation": f"Diptych {__version__}",
        "modelspec.title": run.name,
        "modelspec.resolution": f"{settings.resolution}x{settings.resolution}",
        "modelspec.prediction_type": prediction,
        "modelspec.trigger_phrase": settings.trigger,
    }
    if settings.adapter != "lora":
        lokr = {"algo": "lokr", "factor": settings.lokr_factor or -1}
        arguments = lokr if settings.adapter == "lokr" else {"algo": "lora", "dora_wd": True, "wd_on_output": True}
        fields |= {"ss_network_module": "lycoris.kohya", "ss_network_args": json.dumps(arguments)}
    return {key: str(value) for key, value in fields.items() if value}


def publish(family: Family, job: Job, predict: Predict, folder: Path) -> tuple[str, list[str]]:
    run, settings, format = job.context.run, job.context.settings, job.format.name
    names = {"peft": f"{run.name}-peft", "merged": f"{run.name}-merged", "lora": f"{run.name}.safetensors"}
    name = names.get(format, f"{run.name}-{format}.safetensors")
    checks = write_verified(family, format, DTYPES[job.precision], folder / name, _metadata(family, job), predict)
    if sheet := contact_sheet(run, job.step):
        sheet.save(folder / card.SHEET)
    evaluations = run.metrics.evaluations().items()
    scores = {step: {name: value for name, value in row.items() if name != COUNT} for step, row in evaluations}
    facts = card.CardFacts(
        run.name,
        job.step,
        settings.trigger,
        job.format.how_to_load,
        settings.public(),
        scores.get(0, {}),
        scores.get(job.step, {}),
        checks,
    )
    references = tuple(input.reference for input in job.training[0].inputs)
    card.write_companions(
        family, Usage(format, name, job.request, job.sampling, references, settings.adapter), facts, folder
    )
    return name, checks
