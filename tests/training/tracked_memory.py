"""torch's own account of a sharded training step, on fake tensors and a fake process group."""

from unittest.mock import patch

import torch
import torch.distributed as dist
from torch._subclasses import FakeTensorMode
from torch.distributed._tools.fsdp2_mem_tracker import FSDPMemTracker
from torch.distributed.device_mesh import init_device_mesh
from torch.testing._internal.distributed.fake_pg import FakeStore

from catchfm.data.streams import Labelled
from catchfm.data.views.tokens import Tokens
from catchfm.plugins.fm.kernels import attention
from catchfm.training import sharding


def one_kernel(query, key, value, *, causal, **_):
    """Keeps what the variable-length kernel keeps, and needs no lengths, which fake tensors lack."""
    heads = (part.transpose(0, 1)[None] for part in (query, key, value))
    return torch.nn.functional.scaled_dot_product_attention(*heads, is_causal=causal)[0].transpose(0, 1)


def tracked_peak(model, phase, sequences, defers_sync):
    """Peak bytes by kind, in bf16, over a pass that adds to earlier gradients with Adam's state in place."""
    devices = phase.devices.count
    dist.init_process_group("fake", rank=0, world_size=devices, store=FakeStore())
    model.begin_phase(phase)
    try:
        mesh, network = init_device_mesh("cpu", (devices,)), model.network_for(phase)
        with (
            FakeTensorMode(allow_non_fake_inputs=True),
            patch.object(attention, "varlen_kernel", lambda *_: ("", one_kernel)),
        ):
            for module in network.modules():
                for name, weight in list(module.named_parameters(recurse=False)):
                    setattr(module, name, torch.nn.Parameter(torch.empty(weight.shape), weight.requires_grad))
            model.network = network
            sharding.initialise_and_apply_fsdp(
                network,
                blocks=list(model.blocks(network)),
                tables=list(model.tables(network)),
                initialise=model.initialise,
                weights=None,
                mesh=mesh,
                bf16=True,
            )
            optimizer = model.configure_optimizers()
            ids = torch.zeros(sequences * model.config.context, dtype=torch.long)
            tokens = Tokens(ids, ids, ids, torch.zeros(sequences, dtype=torch.long))

            def one_pass():
                with torch.autocast("cpu"):
                    loss, _ = model.loss_and_log_odds(
                        tokens, ids if phase.pretraining else Labelled(torch.zeros(sequences), None)
                    )
                loss.backward()

            # The fused update works in place, but on fake tensors the tracker would count DTensor's shape inference.
            one_pass()
            optimizer.step()
            with FSDPMemTracker(network, optimizer) as tracker:
                if defers_sync:
                    sharding.sync_gradients(network, within_replica=False, across_replicas=False)
                    one_pass()
                    tracker.reset_mod_stats()
                    sharding.sync_gradients(network, within_replica=True, across_replicas=True)
                one_pass()
        return tracker.get_tracker_snapshot("peak")[torch.device("cpu")]
    finally:
        dist.destroy_process_group()
