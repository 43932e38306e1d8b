"""Cases for gpumem.torch.keep that hold on CPU tensors in the simulator and on a GPU alike.

Whoever imports them supplies the fixture `device`. This process recovers its own state.
"""

import copy
import random

import pytest
from keeper_rig import idle_keeper

import gpumem
import gpumem.torch

torch = pytest.importorskip("torch")
nn = torch.nn


@pytest.fixture(autouse=True)
def keeper(monkeypatch):
    with idle_keeper() as (_, address):
        monkeypatch.setenv("GPUMEM_KEEPER", address)
        yield


class Training:
    def __init__(self, device, saved=None):
        torch.manual_seed(0)
        random.seed(0)
        with torch.device("meta" if saved else device):
            first, last = nn.Linear(8, 8), nn.Linear(8, 8)
            last.weight = first.weight
            self.model = nn.Sequential(first, nn.BatchNorm1d(8), nn.Dropout(), last)
        if saved:
            self.model.load_state_dict(saved["model"], assign=True)
        self.device, self.optimizer = device, torch.optim.Adam(self.model.parameters())
        self.scheduler = torch.optim.lr_scheduler.MultiStepLR(self.optimizer, [2, 4])
        self.state = {name: vars(self)[name] for name in ("optimizer", "scheduler")}
        self.state["random"] = gpumem.torch.RandomState()
        for key, part in self.state.items() if saved else ():
            part.load_state_dict(saved[key])
        self.state["model"] = self.model

    def backward(self):
        loss = self.model(torch.randn(4, 8, device=self.device) + random.random()).square().mean()
        self.optimizer.zero_grad()
        loss.backward()
        return loss.item()

    def step(self, kept):
        loss = self.backward()
        with kept.update():
            self.optimizer.step()
            self.scheduler.step()
        return loss


@pytest.mark.parametrize("crashes", [[0], [1], [2, 3, 3, 5]])
def test_training_that_is_cut_short_in_the_forward_pass_ends_as_if_it_were_not(device, crashes):
    unbroken = Training(device)
    kept = gpumem.torch.keep("unbroken", unbroken.state)
    expected = [unbroken.step(kept) for _ in range(7)]

    saved, losses = None, []
    for end in [*crashes, 7]:
        training = Training(device, saved)
        if saved:
            assert training.model[0].weight is training.model[3].weight
            assert training.model[0].weight.data_ptr() == saved["model"]["0.weight"].data_ptr()
        kept = gpumem.torch.keep("run", training.state, step=saved.step if saved else 0)
        while kept.step < end:
            losses.append(training.step(kept))
        training.backward()  # moves batch norm's buffers and the generators on
        saved = gpumem.torch.recover("run")
        assert (saved.step, bool(kept)) == (end, False)
    assert losses == expected
    torch.testing.assert_close(saved["model"], unbroken.model.state_dict(), rtol=0, atol=0)


def test_only_the_update_in_which_state_appears_asks_the_keeper(device):
    training = Training(device)
    kept = gpumem.torch.keep("run", training.state)
    handles = []
    for _ in range(4):
        handles.append(kept._state)
        training.step(kept)
    assert [each is kept._state for each in handles] == [False, True, True, True]


def test_a_forward_pass_before_keeping_again_does_not_change_what_is_kept(device):
    training = Training(device)
    training.step(gpumem.torch.keep("run", training.state))
    expected = copy.deepcopy(training.model.state_dict())
    Training(device, gpumem.torch.recover("run")).backward()
    torch.testing.assert_close(gpumem.torch.recover("run")["model"], expected, rtol=0, atol=0)


def test_hooks_mark_each_step_and_a_scheduler_must_be_inside(device):
    training = Training(device)
    kept = gpumem.torch.keep("run", training.state, step=10)
    with pytest.raises(ValueError, match="one step behind"):
        kept.mark_steps_of(training.optimizer)
    kept.mark_steps_of(training.optimizer, after=training.scheduler.step)
    for _ in range(3):
        training.backward()
        training.optimizer.step()
    saved = gpumem.torch.recover("run")
    assert (saved.step, saved["scheduler"]["last_epoch"]) == (13, 3)
    assert saved["optimizer"]["state"][0]["step"] == 3

    kept.discard()
    kept = gpumem.torch.keep("run", training.optimizer)
    kept.mark_steps_of(training.optimizer)
    with pytest.raises(ZeroDivisionError):
        training.optimizer.step(lambda: 1 / 0)
    with pytest.raises(gpumem.InvalidState, match="torn"):
        training.optimizer.step()
    with pytest.raises(gpumem.Torn):
        gpumem.torch.recover("run")


def test_a_step_that_calls_its_parents_is_one_update_and_tears_the_state_if_it_fails(device):
    class Clipped(torch.optim.Adam):
        def step(self, closure=None):
            super().step(closure)
            with torch.no_grad():
                weight.clamp_(max=-len(afters))

    training, afters = Training(device), []  # Making its Adam has put hooks on Adam.step too.
    weight, optimizer = training.model[0].weight, Clipped(training.model.parameters())
    kept = gpumem.torch.keep("run", {"weight": weight, "optimizer": optimizer})
    kept.mark_steps_of(optimizer, after=lambda: afters.append(kept.step))
    for _ in range(2):
        training.backward()
        optimizer.step()
    # Another optimizer's step around it does not make it an inner step.
    torch.optim.SGD([nn.Parameter(torch.ones(()))]).step(optimizer.step)
    assert (afters, kept.step) == ([0, 1, 2], 3)

    with pytest.raises(ZeroDivisionError):
        optimizer.step(lambda: 1 / 0)
    with pytest.raises(gpumem.InvalidState, match="torn"):
        optimizer.step()
    with pytest.raises(gpumem.Torn):
        gpumem.torch.recover("run")


def test_hooks_refuse_a_nested_scheduler_and_a_scaler_which_they_would_leave_behind(device):
    training = Training(device)
    kept = gpumem.torch.keep("run", {"parts": [{"scheduler": training.scheduler}]})
    with pytest.raises(ValueError, match="scheduler would be recovered one step behind"):
        kept.mark_steps_of(training.optimizer)
    kept = gpumem.torch.keep("run", {"scaler": torch.amp.GradScaler(device)})
    with pytest.raises(ValueError, match="GradScaler would be recovered one step behind"):
        kept.mark_steps_of(training.optimizer, after=training.scheduler.step)

    kept = gpumem.torch.keep("run", {"scaler": torch.amp.GradScaler(device, enabled=False)})
    kept.mark_steps_of(training.optimizer)
    training.optimizer.step()
    assert gpumem.torch.recover("run").step == 1


def test_updates_only_count_once_a_torn_state_is_discarded(device):
    kept = gpumem.torch.keep("run", Training(device).state)
    with pytest.raises(ZeroDivisionError), kept.update():
        _ = 1 / 0
    kept.discard()
    with kept.update():
        pass
    assert (kept.step, gpumem.torch.recover("run")) == (1, None)


def test_a_change_outside_an_update_is_named_and_leaves_the_state_torn(device):
    training = Training(device)
    for state, options in (
        ({"net": training.model.state_dict()}, {}),
        ({"net": training.model}, {"copy_buffers": False}),
    ):
        kept = gpumem.torch.keep("run", state, **options)
        training.model[1].running_mean.add_(1)
        with pytest.raises(gpumem.InvalidState, match=r"net\.1\.running_mean has changed outside"):
            training.step(kept)
        with pytest.raises(gpumem.Torn):
            gpumem.torch.recover("run")


def test_a_tensor_that_moves_outside_an_update_is_followed(device):
    state = {"x": torch.ones(2, device=device)}
    kept = gpumem.torch.keep("run", state)
    state["x"].set_(state["x"] + 1)
    with kept.update():
        state["x"].add_(1)
    assert gpumem.torch.recover("run")["x"].tolist() == [3, 3]


def test_an_optimizers_state_dict_must_be_new_in_each_update(device):
    training = Training(device)
    state = {"optimizer": training.optimizer.state_dict()}
    kept = gpumem.torch.keep("run", state)
    with kept.update():
        state["optimizer"] = training.optimizer.state_dict()
    with pytest.raises(gpumem.InvalidState, match="optimizer itself"):
        training.step(kept)


def odd_tensors(device):
    base = torch.arange(24.0, device=device).reshape(4, 6)
    return {
        "views": [base, base[1:, ::2].t(), (base[2, 3], base[0].expand(2, 6)), base[:0]],
        "types": {name: base.to(getattr(torch, name)) for name in ("bfloat16", "float64")},
        "bits": [base.view(torch.uint8), base.view(torch.complex64).t(), base.view(torch.int64)],
        "host": [torch.tensor(3), torch.tensor([[1, 2]]).t(), torch.tensor(True), 1j],
    }


def test_layouts_and_types_come_back_from_the_keeper_and_from_a_file(device, tmp_path, monkeypatch):
    state = odd_tensors(device)
    generator = torch.Generator().manual_seed(1)
    gpumem.torch.keep("run", {**state, "generator": generator}, step=4)
    saved = gpumem.torch.recover("run")
    assert torch.equal(saved.pop("generator"), generator.get_state())
    torch.testing.assert_close(saved, state, rtol=0, atol=0)
    assert [each.stride() for each in saved["views"][:2]] == [(6, 1), (2, 6)]
    saved["views"][0][1, 0] = -1
    assert saved["views"][1][0, 0] == state["views"][0][1, 0] == -1

    monkeypatch.setattr(gpumem.torch._files, "_BATCH_BYTES", 40)
    gpumem.torch.rescue_to_file(state, tmp_path / "file", step=4)
    loaded = gpumem.torch.load_state(tmp_path / "file")
    torch.testing.assert_close(loaded, state, rtol=0, atol=0, check_device=False)
    assert (loaded.step, loaded["views"][0].device.type) == (4, "cpu")
    tensors = pytest.importorskip("safetensors.torch").load_file(tmp_path / "file")
    assert tensors["views.1"].tolist() == state["views"][1].tolist()


def test_a_tensor_that_is_replaced_or_viewed_anew_in_an_update_is_followed(device):
    state = {"x": torch.zeros(2, 2, device=device), "y": torch.ones(4, device=device)}
    for change in (lambda x: x + torch.arange(2, device=device), torch.t, lambda x: x[:1]):
        with gpumem.torch.keep("run", state).update():
            state["x"] = change(state["x"])
        torch.testing.assert_close(gpumem.torch.recover("run"), state, rtol=0, atol=0)


class Counting(nn.Module):
    count = 0

    def get_extra_state(self):
        return self.count


def test_a_module_that_gains_or_replaces_parts_in_an_update_is_followed(device):
    model, counting = nn.Sequential(nn.BatchNorm1d(2, device=device)), Counting()
    for change in (
        lambda: setattr(model[0], "running_mean", model[0].running_mean + 1),
        lambda: setattr(model[0], "bias", nn.Parameter(model[0].bias + 1)),
        lambda: model.append(nn.Linear(2, 2, device=device)),
        lambda: model.append(counting),
        lambda: setattr(counting, "count", 1),
    ):
        with gpumem.torch.keep("run", model).update():
            change()
        torch.testing.assert_close(gpumem.torch.recover("run"), model.state_dict(), rtol=0, atol=0)


def test_every_change_to_an_optimizers_state_in_an_update_is_followed(device):
    training = Training(device)
    training.step(gpumem.torch.keep("run", training.state))
    optimizer = training.optimizer
    first, *_, last = optimizer.state.values()
    for change in (
        lambda: last["step"].add_(5),
        lambda: first.update(step=first["step"] + 7),
        lambda: setattr(first["step"], "data", torch.tensor(4, device="cpu")),
        lambda: last["step"].resize_(2).fill_(1),
        lambda: last["step"].resize_(()),
        lambda: first.update(exp_avg=first["exp_avg"] + 1),
        lambda: first.update(exp_avg=first["exp_avg_sq"], exp_avg_sq=first["exp_avg"]),
        lambda: last.update(renamed=last.pop("exp_avg_sq")),
        lambda: last.update(history=torch.zeros(3, dtype=torch.int16, device="cpu")),
        lambda: last["history"].add_(2),
        lambda: last.update(count=1),
        lambda: last.update(count=2),
    ):
        with gpumem.torch.keep("run", optimizer).update():
            change()
        saved = gpumem.torch.recover("run")["state"]
        torch.testing.assert_close(saved, optimizer.state_dict()["state"], rtol=0, atol=0)


def test_a_parameter_of_two_modules_stays_one_and_does_not_slow_each_update(device):
    first, second = nn.Linear(2, 2, device=device), nn.Linear(2, 2, device=device)
    kept = gpumem.torch.keep("run", {"first": first, "second": second})
    with kept.update():
        second.weight = first.weight
    handle = kept._state
    with kept.update(), torch.no_grad():
        second.bias.fill_(3)
    assert kept._state is handle
    saved = gpumem.torch.recover("run")
    assert saved["first"]["weight"] is saved["second"]["weight"]
    assert saved["second"]["bias"].tolist() == [3, 3]


def test_keeping_and_each_update_ask_for_a_state_dict_once(device):
    class Gathering:
        calls = 0

        def state_dict(self):
            self.calls += 1
            return {"calls": gathered.fill_(self.calls)}

    gathered, gathering = torch.zeros(2, device=device), Gathering()
    training = Training(device)
    kept = gpumem.torch.keep("run", training.state | {"gathering": gathering})
    for _ in range(2):  # The first keeps Adam's new state.
        training.step(kept)
    assert gpumem.torch.recover("run")["gathering"]["calls"].tolist() == [3, 3]


def test_an_update_does_not_pickle_unchanged_tensors_again(device, monkeypatch):
    training = Training(device)
    kept = gpumem.torch.keep("run", {"model": training.model, "optimizer": training.optimizer})
    training.step(kept)
    with monkeypatch.context() as patch:
        patch.delattr(gpumem.torch._snapshot, "device_tensor")
        training.step(kept)
    assert gpumem.torch.recover("run")["optimizer"]["state"][0]["step"] == 2


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_what_cannot_be_kept_is_refused_by_name(device):
    released = torch.ones(4, device=device)
    released.untyped_storage().resize_(0)
    for value, reason in (
        (torch.eye(2, device=device).to_sparse(), "torch.sparse_coo"),
        (torch.ones(2, device="meta"), "meta"),
        (released, "released"),
    ):
        with pytest.raises(TypeError, match=rf"^a\.0 is a {reason} tensor"):
            gpumem.torch.keep("run", {"a": [value]})
    with pytest.raises(TypeError, match="must be a dict"):
        gpumem.torch.keep("run", [])
    assert gpumem.torch.recover("run") is None


def test_with_no_keeper_updates_only_count(device, monkeypatch):
    monkeypatch.delenv("GPUMEM_KEEPER")
    assert gpumem.torch.recover("run") is None
    training = Training(device)
    kept = gpumem.torch.keep("run", training.state)
    training.step(kept)
    kept.mark_steps_of(training.optimizer, after=training.scheduler.step)
    training.optimizer.step()
    assert (bool(kept), kept.step, training.scheduler.last_epoch) == (False, 2, 2)
