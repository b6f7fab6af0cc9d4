"""Builds a ComfyUI workflow in its API format, which the editor opens by drag and drop."""

from dataclasses import dataclass
from typing import Any

Link = tuple[str, int]

EXAMPLE_INPUT, WORKFLOW = "example_input.png", "comfyui_workflow.json"


def example_input(position: int) -> str:
    return f"example_input{position + 1}.png" if position else EXAMPLE_INPUT


@dataclass(frozen=True)
class Node:
    id: str

    def __getitem__(self, output: int) -> Link:
        return self.id, output


class Graph:
    def __init__(self) -> None:
        self.nodes: dict[str, dict[str, Any]] = {}

    def add(self, kind: str, /, **inputs: Any) -> Node:
        node = Node(str(len(self.nodes) + 1))
        self.nodes[node.id] = {"class_type": kind, "inputs": inputs}
        return node

    def picture(self, size: tuple[int, int], position: int = 0, crop: str = "center") -> Link:
        image, (width, height) = self.add("LoadImage", image=example_input(position))[0], size
        return self.add("ImageScale", image=image, upscale_method="lanczos", width=width, height=height, crop=crop)[0]

    def reference(self, size: tuple[int, int], position: int) -> Link:
        """With as many pixels as `size` has, in whatever shape the user's picture is."""
        image, megapixels = self.add("LoadImage", image=example_input(position))[0], size[0] * size[1] / 1024**2
        scaling = {"upscale_method": "lanczos", "megapixels": max(0.01, round(megapixels, 2)), "resolution_steps": 16}
        return self.add("ImageScaleToTotalPixels", image=image, **scaling)[0]

    def sample_and_save(self, guider: Link, sigmas: Link, latents: Link, vae: Link, seed: int) -> None:
        noise, sampler = (
            self.add("RandomNoise", noise_seed=seed)[0],
            self.add("KSamplerSelect", sampler_name="euler")[0],
        )
        sampled = self.add(
            "SamplerCustomAdvanced", noise=noise, guider=guider, sampler=sampler, sigmas=sigmas, latent_image=latents
        )
        self.add("SaveImage", images=self.add("VAEDecode", samples=sampled[0], vae=vae)[0], filename_prefix="diptych")
