"""The contract suite on every zoo model, with the zoo's own performance requirements."""

from copy import deepcopy

import pytest
import torch
from torch_geometric.nn import MessagePassing

from pygmbr.defaults import list_choices
from pygmbr.models import create_model
from pygmbr.testing import ModelContract
from pygmbr.testing.contract import build_first_variant
from pygmbr.testing.data import load_demo_split

# A model's tests share a worker, so that it is fitted once.
MODEL_NAMES = [pytest.param(n, marks=pytest.mark.xdist_group(n)) for n in list_choices("model")]


class TestZooModel(ModelContract):
    @pytest.fixture(params=MODEL_NAMES)
    def model(self, request):
        return create_model(request.param)

    def test_beats_popularity(self, model, fitted):
        if model.name in ("popularity", "trending"):
            pytest.skip("it is not personalized")
        super().test_beats_popularity(fitted)

    @pytest.mark.parametrize("static_shapes", [False, True])
    def test_large_data_and_gpu_paths_give_same_gradients(self, model, static_shapes, monkeypatch):
        def compute_losses_and_gradients():
            graph, results = load_demo_split().graph(), []
            built = build_first_variant(model, graph)
            if model.name == "funnel" or (sampler := built.sampler(graph)) is None:
                pytest.skip("it has no embeddings")
            parameters = [p for p in built.eval().parameters() if p.requires_grad]
            generator = torch.Generator().manual_seed(0)
            for batch in sampler.iter_epoch(-(-len(sampler) // 2), generator):
                terms = built.loss(batch)
                gradients = torch.autograd.grad(sum(terms.values()), parameters, allow_unused=True)
                results += terms, gradients
            return results

        expected = compute_losses_and_gradients()
        monkeypatch.setattr("pygmbr.nn.losses._MAX_GATHERED_SCORES", 0)
        monkeypatch.setattr("pygmbr.ops.lookup._MIN_SPMM_ROWS", 1)
        monkeypatch.setattr("pygmbr.nn.tables.requires_static_shapes", lambda _: static_shapes)
        monkeypatch.setattr("pygmbr.nn.adjacency._is_degree_imbalanced", lambda _: True)
        monkeypatch.setattr("pygmbr.nn.linear._ROW_STEP", 16)
        monkeypatch.setattr("pygmbr.nn.linear.supports_onednn_matmul", lambda: True)
        torch.testing.assert_close(compute_losses_and_gradients(), expected, rtol=1e-3, atol=1e-5)

    def test_step_does_not_synchronize_device(self, model, monkeypatch):
        """Reading a tensor's values synchronizes a GPU, and raises on the `meta` device."""
        graph = load_demo_split().graph()
        model = build_first_variant(model, graph)
        if (sampler := model.sampler(graph)) is None or model.name == "smbrec":
            pytest.skip("it has no sampler, or counts its batch's distinct nodes")
        batches = list(sampler.iter_epoch(len(sampler), torch.Generator()))
        # The batch sizes of packed sequences stay on the CPU.
        on_cpu = [batch[1].batch_sizes for batch in batches if model.name == "sagittarius"]
        monkeypatch.setattr(torch.Tensor, "__deepcopy__", lambda tensor, _: tensor.to("meta"))
        model, batches = deepcopy((model, batches), {id(tensor): tensor for tensor in on_cpu})
        for batch in batches:
            loss = sum(model.to("meta").loss(batch).values())
            loss.backward()
            assert loss.is_meta

    def test_propagation_is_fused(self, fitted):
        """`MessagePassing` silently falls back to one message per edge."""
        model = fitted.ranker.model
        layers = [module for module in model.modules() if isinstance(module, MessagePassing)]
        fused, per_edge = [], []
        hooks = [m.register_message_forward_hook(lambda *_: per_edge.append(1)) for m in layers]
        hooks += [
            m.register_message_and_aggregate_forward_hook(lambda *_: fused.append(1))
            for m in layers
        ]
        with torch.no_grad():
            model.score(model.encode(), torch.arange(3, device=fitted.ranker.device))
        for hook in hooks:
            hook.remove()
        assert not per_edge and bool(fused) == bool(layers)
