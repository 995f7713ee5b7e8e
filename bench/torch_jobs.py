"""Runs two PyTorch jobs on each allocator, in a process apiece: python bench/torch_jobs.py"""

import hashlib
import json
import os
import random
import statistics
import subprocess
import sys
import time

import gpualloc
import torch

ALLOCATORS = ("default", "expandable", "gpualloc")
WIDTH, WORDS, STEPS = 768, 16384, 40


def transformer() -> torch.nn.Module:
    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(WIDTH, 12, 4 * WIDTH, dropout=0.0, batch_first=True)
    body = torch.nn.TransformerEncoder(layer, 6)
    return torch.nn.Sequential(torch.nn.Embedding(WORDS, WIDTH), body, torch.nn.Linear(WIDTH, WORDS)).cuda()


def train_step(model: torch.nn.Module, optimiser: torch.optim.Optimizer, length: int) -> float:
    words = torch.randint(WORDS, (16, length), device="cuda")
    loss = torch.nn.functional.cross_entropy(model(words).flatten(0, 1), words.flatten())
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
    return float(loss.item())


def serve_step(model: torch.nn.Module, streams: list[torch.cuda.Stream], lengths: list[int]) -> float:
    answers = []
    for stream, length in zip(streams, lengths, strict=True):
        with torch.no_grad(), torch.cuda.stream(stream):
            answers.append(model(torch.randint(WORDS, (32, length), device="cuda"))[:, 0].mean())
    torch.cuda.synchronize()
    return float(sum(answer.item() for answer in answers))


def run(job: str, allocator: str) -> None:
    if allocator == "gpualloc":
        gpualloc.use_in_torch()
    torch.use_deterministic_algorithms(True)
    torch.utils.deterministic.fill_uninitialized_memory = False
    torch.set_float32_matmul_precision("high")
    model, dice = transformer(), random.Random(0)
    optimiser, streams = torch.optim.AdamW(model.parameters(), 1e-4), [torch.cuda.Stream() for _ in range(4)]
    torch.cuda.synchronize()
    results, times = [], []
    for _ in range(STEPS):
        lengths, start = [dice.randint(32, 512) for _ in streams], time.perf_counter()
        results.append(
            train_step(model, optimiser, lengths[0]) if job == "train" else serve_step(model, streams, lengths)
        )
        times.append(time.perf_counter() - start)
    ours = allocator == "gpualloc"
    figures = {
        "step_ms": round(1000 * statistics.mean(times[5:]), 2),
        "held_MiB": (gpualloc.stats().peak_reserved_bytes if ours else torch.cuda.max_memory_reserved()) >> 20,
        "live_MiB": None if ours else torch.cuda.max_memory_allocated() >> 20,
        "results": hashlib.sha256(repr(results).encode()).hexdigest()[:12],
    }
    print(json.dumps(figures))


def main() -> int:
    agree = True
    for job in ("train", "serve"):
        results = set()
        for allocator in ALLOCATORS:
            settings = {
                "PYTORCH_CUDA_ALLOC_CONF": f"expandable_segments:{allocator == 'expandable'}",
                "CUBLAS_WORKSPACE_CONFIG": ":4096:8",
            }
            output = subprocess.check_output(
                [sys.executable, __file__, job, allocator], env=os.environ | settings, text=True
            )
            print(job, allocator, output, end="", flush=True)
            results.add(json.loads(output)["results"])
        print(job, "results are identical" if len(results) == 1 else "RESULTS DIFFER")
        agree &= len(results) == 1
    return 0 if agree else 1


if __name__ == "__main__":
    if len(sys.argv) > 1:
        run(*sys.argv[1:])
    else:
        sys.exit(main())
