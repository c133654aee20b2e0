"""The model that training starts from: new, or read from a file, and fitted to its data."""

import logging
import warnings

import numpy as np
import torch
from ase.data import covalent_radii

from minidp.config import Architecture, Config
from minidp.data import Dataset, Frames
from minidp.nn import Network
from minidp.potential import Potential
from minidp.training.energies import fit_element_energies
from minidp.training.finetune import continued
from minidp.training.survey import Survey, choose_architecture, choose_reach, searched

log = logging.getLogger("minidp")
CONTACT_SHARE = 0.9


def fit_contact_distances(potential: Potential, data: Dataset, lower: bool = True) -> None:
    """Start each pair's repulsion below its covalent bond, and below all that the data shows.

    A parent model's distances are never raised, and lowered only with `lower`.
    """
    if not (repulsion := potential.network.repulsion):
        return
    radii = covalent_radii[repulsion.charges.astype(int)]
    shortest = np.minimum(radii[:, None] + radii, potential.architecture.angle_cutoff)
    for index in searched(data.frames):
        types, edges = potential.types(data.frames[index].structure), data.neighbors(index)
        np.minimum.at(shortest, (types[edges.owners], types[edges.indices]), edges.lengths)
    table = repulsion.contact_distances
    fitted = torch.from_numpy(CONTACT_SHARE * np.minimum(shortest, shortest.T)).to(table)
    table.copy_(torch.where(table > 0, table.minimum(fitted) if lower else table, fitted))


def _warn_of_unread_inputs(survey: Survey, model: Architecture) -> None:
    for key in survey.varying_inputs:
        setting = "frame_parameters" if key == "fparam" else "charge_spin"
        if not getattr(model, setting):
            message = f"the frames differ in '{key}', which the model does not read."
            warnings.warn(f"{message} A new model reads it with model.{setting}.", stacklevel=2)


def _new(config: Config, frames: Frames, device: torch.device) -> tuple[Potential, Dataset, Survey]:
    survey, settings = Survey.of(frames, config.model), config.training
    data = Dataset(frames, choose_reach(config.model, frames))
    model = choose_architecture(config.model, data, survey)
    network = Network(model).initialize(settings.seed, settings.initialization)
    if model.frame_parameters:
        spread = np.where(survey.parameter_spread > 0, survey.parameter_spread, 1)
        network.fitting.parameter_mean.copy_(torch.from_numpy(survey.parameter_mean))
        network.fitting.parameter_scale.copy_(torch.from_numpy(1 / spread))
    potential = Potential(network, torch.zeros(len(model.elements)), config.ops, device)
    fit_contact_distances(potential, data)
    fit_element_energies(potential, data, with_network=False)
    return potential, data, survey


def _tuned(
    config: Config, frames: Frames, device: torch.device
) -> tuple[Potential, Dataset, Survey]:
    potential, survey, known = continued(config, frames, device)
    data, refit = Dataset(frames, potential.reach), config.training.refit
    if new := potential.elements[known:]:
        log.info("New elements: %s", " ".join(new))
    if refit or new:
        fit_contact_distances(potential, data, lower=refit)
        free = None if refit else np.arange(len(potential.elements)) >= known
        fit_element_energies(potential, data, True, free)
    return potential, data, survey


def starting_point(
    config: Config, frames: Frames, device: torch.device
) -> tuple[Potential, Dataset]:
    potential, data, survey = (_tuned if config.training.init_from else _new)(
        config, frames, device
    )
    _warn_of_unread_inputs(survey, potential.architecture)
    return potential, data
