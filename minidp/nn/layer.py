"""One round of message passing over atoms (n), edges (e) and angles (a)."""

import torch
from torch import Tensor, nn

from minidp.config import Architecture
from minidp.nn.geometry import Geometry
from minidp.nn.linear import Linear, scale_vector
from minidp.ops.activation import Activation
from minidp.ops.layout import Layout


class Layer(nn.Module):
    def __init__(self, model: Architecture, layers_after: int) -> None:
        super().__init__()
        self.model, self.phi = model, Activation.named(model.activation)
        # Angles reach atoms through edges, so the last updates of each could not reach the energy.
        self.updates_edges, self.updates_angles = layers_after >= 1, layers_after >= 2
        n, e, a = model.node_dim, model.edge_dim, model.angle_dim
        p = [n, n, e]
        q = [a, model.angle_node_dim, model.angle_edge_dim, model.angle_edge_dim]

        self.node_self = Linear([n], n)
        self.node_symmetric = Linear([model.axis_dim * (e + n)], n)
        self.node_message = Linear(p, n)
        self.node_self_scale = scale_vector(n, model.residual_init)
        self.node_symmetric_scale = scale_vector(n, model.residual_init)
        self.node_message_scale = scale_vector(n, model.residual_init)
        if self.updates_edges:
            self.edge_self = Linear(p, e)
            self.angle_message = Linear(q, e)
            self.edge_angle = Linear([e], e)
            self.edge_self_scale = scale_vector(e, model.residual_init)
            self.edge_angle_scale = scale_vector(e, model.residual_init)
        if self.updates_angles:
            self.angle_self = Linear(q, a)
            self.angle_self_scale = scale_vector(a, model.residual_init)

    def forward(
        self, n: Tensor, e: Tensor, a: Tensor, g: Geometry, on: Layout
    ) -> tuple[Tensor, Tensor, Tensor]:
        model, phi = self.model, self.phi

        def of_p(linear: Linear) -> Tensor:
            """φ(L([n_i, n_j, e_ij]))"""
            own, neighbor, edge = linear.parts()
            z = (e @ edge).add_(on.owner(n @ own + linear.bias))
            return phi(z.add_(on.neighbor(n @ neighbor)))

        def of_q(linear: Linear) -> Tensor:
            """φ(L([a_ijk, n_i, e_ik, e_ij])), from the leading features of n and e"""
            angle, own, second, first = linear.parts()
            n_i, e_close = n[:, : model.angle_node_dim], on.close(e[..., : model.angle_edge_dim])
            of_ij = e_close @ first + on.close_owner(n_i @ own + linear.bias)
            return phi((a @ angle).add_(on.first(of_ij)).add_(on.second(e_close @ second)))

        def sym(h: Tensor) -> Tensor:
            """Products of the 3 × width matrix H with itself, which no rotation changes"""
            return (h[:, :, : model.axis_dim].mT @ h).flatten(1) / 3

        w = g.s * g.h / model.edge_norm**0.5
        invariants = torch.cat([sym(on.sum_edges(w, e)), sym(on.sum_neighbors(w, n))], 1)
        message = on.sum_edges(g.s, of_p(self.node_message))[:, 0] / model.edge_norm
        new_n = (
            n
            + self.node_self_scale * phi(self.node_self(n))
            + self.node_symmetric_scale * phi(self.node_symmetric(invariants))
            + self.node_message_scale * message
        )

        new_e, new_a = e, a
        if self.updates_edges:
            m = g.t * on.sum_angles(g.t, of_q(self.angle_message)) / model.angle_norm**0.5
            far = self.edge_angle.bias if model.smooth_edge_update else self.edge_angle(e)
            new_e = (
                e
                + self.edge_self_scale * of_p(self.edge_self)
                + self.edge_angle_scale * on.merge(phi(self.edge_angle(m)), phi(far))
            )
        if self.updates_angles:
            new_a = a + self.angle_self_scale * of_q(self.angle_self)
        return new_n, new_e, new_a
