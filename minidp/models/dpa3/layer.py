"""One round of message passing over atoms (n), edges (e) and angles (a)."""

import torch
from torch import Tensor, nn

from minidp.models.dpa3.angles import Angles
from minidp.models.dpa3.config import DPA3Architecture
from minidp.models.dpa3.geometry import Geometry
from minidp.models.dpa3.messages import Parts, Steps
from minidp.nn.linear import Linear, scale_vector
from minidp.ops.layout import Layout


class Layer(nn.Module):
    def __init__(self, model: DPA3Architecture, layers_after: int) -> None:
        super().__init__()
        self.model = model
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
        self,
        n: Tensor,
        e: Tensor,
        a: Tensor,
        g: Geometry,
        edges: Layout,
        angles: Angles,
        steps: Steps,
    ) -> tuple[Tensor, Tensor, Tensor]:
        model, phi = self.model, steps.phi

        def on_edges(linear: Linear) -> Parts:
            """L([n_i, n_j, e_ij])"""
            own, neighbor, edge = linear.parts()
            return Parts(e, edge, n @ own + linear.bias, n @ neighbor)

        def on_angles(linear: Linear) -> Parts:
            """L([a_ijk, n_i, e_ik, e_ij]), from the leading features of n and e"""
            angle, own, second, first = linear.parts()
            n_i, e_close = (
                n[:, : model.angle_node_dim],
                angles.close(e[..., : model.angle_edge_dim]),
            )
            z_ij = e_close @ first + angles.close_owner(n_i @ own + linear.bias)
            return Parts(a, angle, z_ij, e_close @ second)

        def sym(h: Tensor) -> Tensor:
            """Products of the 3 × width matrix H with itself, which no rotation changes"""
            return (h[:, :, : model.axis_dim].mT @ h).flatten(1) / 3

        w = g.s * g.h / model.edge_norm**0.5
        invariants = torch.cat([sym(edges.sum_edges(w, e)), sym(edges.sum_neighbors(w, n))], 1)
        message = steps.edges.sum(g.s, on_edges(self.node_message)) / model.edge_norm
        new_n = (
            n
            + self.node_self_scale * phi(self.node_self(n))
            + self.node_symmetric_scale * phi(self.node_symmetric(invariants))
            + self.node_message_scale * message
        )

        new_e, new_a = e, a
        if self.updates_edges:
            m = g.t * steps.angles.sum(g.t, on_angles(self.angle_message)) / model.angle_norm**0.5
            far = self.edge_angle.bias if model.smooth_edge_update else self.edge_angle(e)
            from_angles = self.edge_angle_scale * angles.merge(phi(self.edge_angle(m)), phi(far))
            new_e = steps.edges.update(self.edge_self_scale, on_edges(self.edge_self)) + from_angles
        if self.updates_angles:
            new_a = steps.angles.update(self.angle_self_scale, on_angles(self.angle_self))
        return new_n, new_e, new_a
