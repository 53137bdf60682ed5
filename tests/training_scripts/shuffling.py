"""Train on a shuffled loader that accelerate has prepared."""

import accelerate
import torch

accelerate.utils.set_seed(0)
model = torch.nn.Linear(4, 1)
loader = torch.utils.data.DataLoader(list(torch.randn(32, 4)), batch_size=2, shuffle=True)
accelerator = accelerate.Accelerator(cpu=True)
model, optimizer, loader = accelerator.prepare(model, torch.optim.Adam(model.parameters()), loader)
for batch in loader:
    accelerator.backward(model(batch).square().mean())
    optimizer.step()
    optimizer.zero_grad()
