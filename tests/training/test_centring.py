import torch
from tiny import sound

from steermoe.training.centring import Centring


def test_a_step_is_that_of_a_router_whose_input_is_centred(core):
    steering = core.aligner.steering
    centring = Centring(core, steering, [sound(1), sound(1, 1)])
    centring.initialize()
    frames, mean = centring.frames[0], centring.means[0]
    assert len(steering.gates(0, frames).argmax(-1).unique()) > 2

    twin = torch.nn.Linear(16, 8)
    twin.load_state_dict({"weight": steering.router.weight[:8], "bias": torch.zeros(8)})
    twin(frames - mean).softmax(-1).square().sum().backward()
    torch.optim.SGD(twin.parameters(), 0.01).step()

    steering.gates(0, frames).square().sum().backward()
    centring.centre({parameter: parameter.grad for parameter in steering.router.parameters()})
    with centring.centred():
        torch.optim.SGD(steering.router.parameters(), 0.01).step()
    torch.testing.assert_close(steering.gates(0, frames), twin(frames - mean).softmax(-1), atol=1e-4, rtol=0)
