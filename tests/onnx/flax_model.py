"""A user's model of Flax's own layers."""

import flax.linen as nn


class Model(nn.Module):
    classes: int

    @nn.compact
    def __call__(self, x, train):
        x = nn.BatchNorm(use_running_average=not train)(nn.Conv(6, (3,), strides=2)(x))
        x = nn.max_pool(nn.gelu(x), (2,), (2,))
        x = nn.avg_pool(nn.Conv(6, (3,), feature_group_count=6)(x), (3,), padding="SAME")
        x = x + nn.MultiHeadDotProductAttention(2)(nn.LayerNorm()(x))
        x = nn.RNN(nn.GRUCell(4))(nn.Dropout(0.1, deterministic=not train)(x))
        return nn.Dense(self.classes)(nn.gelu(x, approximate=False).reshape(len(x), -1))
