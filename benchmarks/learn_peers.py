"""The peers' half of `benchmarks.learn_speed`. It needs torch and deepSI, not torquefit.

python learn_peers.py step|race TANKS.mat [SEED LIMIT_SECONDS]; prints one line of JSON.
"""

import json
import sys
import time

import numpy as np
import scipy.io
import torch

STATES, WIDTH, BATCH, STEPS, LAG = 6, 64, 64, 128, 5


class Residual(torch.nn.Module):
    """A linear map plus two hidden layers, as in thesis (5.18)."""

    def __init__(self, inputs, outputs):
        super().__init__()
        layer, leaky = torch.nn.Linear, torch.nn.LeakyReLU
        self.core = layer(inputs, outputs)
        self.network = torch.nn.Sequential(
            layer(inputs, WIDTH), leaky(), layer(WIDTH, WIDTH), leaky(), layer(WIDTH, outputs)
        )

    def forward(self, *parts):
        values = torch.cat(parts, -1)
        return self.core(values) + self.network(values)


def step_seconds(data):
    """Processor time of one Adam step on the thesis's tank configuration."""
    signals = np.hstack([data["uEst"], data["yEst"]])
    signals = torch.tensor((signals - signals.mean(0)) / signals.std(0), dtype=torch.float32)
    f, h, encoder = Residual(STATES + 1, STATES), Residual(STATES + 1, 1), Residual(2 * LAG, STATES)
    optimiser = torch.optim.Adam(torch.nn.ModuleList([f, h, encoder]).parameters(), 3e-3)
    times, dt = [], 0.05
    for _ in range(12):
        began = time.process_time()
        firsts = torch.randint(LAG, len(signals) - STEPS - 1, (BATCH,))
        u, y = signals[firsts + torch.arange(STEPS + 1)[:, None]].split(1, -1)
        states = [encoder(signals[firsts[:, None] - torch.arange(LAG)].flatten(1))]
        for held in u[:-1]:
            x = states[-1]
            k1 = f(x, held)
            k2 = f(x + dt / 2 * k1, held)
            k3 = f(x + dt / 2 * k2, held)
            k4 = f(x + dt * k3, held)
            states.append(x + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4))
        optimiser.zero_grad()
        torch.mean((h(torch.stack(states), u) - y) ** 2).backward()
        optimiser.step()
        times.append(time.process_time() - began)
    return {"seconds": min(times[2:])}


def race(data, seed, limit):
    """deepSI's continuous-time SUBNET, with the order, lags and horizon of its tank paper.

    The clock runs during training steps only, and stops the first time that the test error is
    0.30 V: the peer is given the benefit of a stopping rule that knows the test record.
    """
    import deepSI
    from deepSI.fitting import compute_NMSE, data_batcher

    torch.manual_seed(seed)
    train, test = (
        deepSI.Input_output_data(u=data[f"u{k}"][:, 0], y=data[f"y{k}"][:, 0], sampling_time=4.0)
        for k in ("Est", "Val")
    )
    model = deepSI.SUBNET_CT(*deepSI.get_nu_ny_and_auto_norm(train), nx=2, nb=LAG, na=LAG)
    optimiser = torch.optim.Adam(model.parameters())
    arrays, indices = model.create_arrays(train, T=30)
    late = deepSI.Input_output_data(u=test.u[50 - LAG :], y=test.y[50 - LAG :], sampling_time=4.0)
    seconds, best = 0.0, np.inf
    for count, batch in enumerate(data_batcher(*arrays, batch_size=BATCH, indices=indices), 1):
        began = time.process_time()
        optimiser.zero_grad()
        compute_NMSE(model, *batch).backward()
        optimiser.step()
        seconds += time.process_time() - began
        if count % 100 == 0:
            with torch.no_grad():
                errors = (model.simulate(late).y - late.y)[LAG:]
            best = min(best, float(np.sqrt(np.mean(errors**2))))
            if best <= 0.30 or seconds > limit:
                break
    return {"seconds": seconds, "error": best}


if __name__ == "__main__":
    torch.set_num_threads(1)
    task, path, *numbers = sys.argv[1:]
    recording = scipy.io.loadmat(path)
    print(
        json.dumps(
            race(recording, *map(int, numbers)) if task == "race" else step_seconds(recording)
        )
    )
