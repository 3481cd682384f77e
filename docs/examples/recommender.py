"""Trains a small recommender from two processes, and then serves it. Needs torch.

Each made-up viewer watches films of one genre. The model pools the films that a viewer has seen,
and scores each candidate against that. Both of its tables live on the server.
"""

import multiprocessing
import sys

import torch

import gatherd
from gatherd.torch import SGD, RemoteEmbedding, RemoteEmbeddingBag

FILMS, GENRES, WIDTH = 500, 10, 16  # A film's genre is its number modulo GENRES.
TRAINERS, STEPS, BATCH = 2, 200, 64


def films_of(genres: torch.Tensor) -> torch.Tensor:
    return genres + GENRES * torch.randint(FILMS // GENRES, genres.shape)


def viewers(count: int) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Gives their genres, the films that they have seen, and where each one's films start."""
    genres, lengths = torch.randint(GENRES, (count,)), torch.randint(3, 12, (count,))
    return genres, films_of(genres.repeat_interleave(lengths)), lengths.cumsum(0) - lengths


def train(address: str, rank: int) -> None:
    torch.manual_seed(rank)
    torch.set_num_threads(1)
    with gatherd.connect(address) as gd:
        taste = RemoteEmbeddingBag(gd.tensor("seen"), mode="mean", freeze=False)
        candidates = RemoteEmbedding(gd.tensor("candidates"), freeze=False)
        optimizer = SGD([taste, candidates], lr=10)
        for _ in range(STEPS):
            genres, seen, offsets = viewers(BATCH)
            # Each viewer's next film should score above those of the others in the batch.
            scores = taste(seen, offsets) @ candidates(films_of(genres)).T
            loss = torch.nn.functional.cross_entropy(scores, torch.arange(BATCH))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    print(f"trainer {rank}: loss {loss.item():.2f} after {STEPS} steps", flush=True)


def serve(gd: gatherd.Client) -> None:
    taste = RemoteEmbeddingBag(gd.tensor("seen"), mode="mean")
    candidates = RemoteEmbedding(gd.tensor("candidates"))
    genres, seen, offsets = viewers(100)
    best = (taste(seen, offsets) @ candidates(torch.arange(FILMS)).T).topk(5).indices
    hits = (best % GENRES == genres[:, None]).float().mean()
    print(f"{hits:.0%} of recommendations are in the viewer's genre", flush=True)


def main() -> None:
    torch.manual_seed(TRAINERS)
    with gatherd.connect() as gd:
        for name in ("seen", "candidates"):
            gd.put(0.1 * torch.randn(FILMS, WIDTH), name=name)
        serve(gd)

        trainers = [
            multiprocessing.Process(target=train, args=(gd.address, rank))
            for rank in range(TRAINERS)
        ]
        for trainer in trainers:
            trainer.start()
        for trainer in trainers:
            trainer.join()
        if any(trainer.exitcode for trainer in trainers):
            sys.exit("a trainer failed")
        serve(gd)


if __name__ == "__main__":
    main()
