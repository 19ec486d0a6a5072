"""The fast path for reading a config returns what omegaconf's own `__getattr__` does."""

import pytest
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue

from interleave_compat.config_access import speed_up_config_access


def test_every_kind_of_value_reads_as_before():
    speed_up_config_access()
    values = {"count": 3, "flag": False, "name": "x", "empty": None, "rates": [0.5]}
    references = {"alias": "${count}", "link": "${section}", "missing": "???"}
    references["path"] = "runs/${name}"
    config = OmegaConf.create({**values, **references, "section": {"inner": "${count}"}})
    for key in (*values, "alias", "link", "path", "section"):
        assert getattr(config, key) == DictConfig.__getattr__.__wrapped__(config, key)
    config.count = 4
    assert config.count == config.alias == config.link.inner == 4
    with pytest.raises(MissingMandatoryValue):
        assert config.missing
    OmegaConf.set_struct(config, True)
    assert not hasattr(config, "unknown")
