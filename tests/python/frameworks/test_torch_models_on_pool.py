"""The tests of load_safetensors and move again, with gpumem as PyTorch's allocator."""

import pytest
from test_torch_models import *  # noqa: F403
from test_torch_models import needs_gpu
from torch_rig import clean_pool, shared  # noqa: F401

pytestmark = [needs_gpu, pytest.mark.usefixtures("shared")]
