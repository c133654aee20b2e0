"""The parts of codes' outputs that hold results, for frames of NiCu3.

VASP and pw.x print stress positive in compression, and VASP an energy beside the free energy.
"""

import numpy as np
from ase.units import Bohr, GPa, Rydberg

KBAR = GPa / 10


def rows(matrix, before=" ", after=""):
    return "\n".join(before + " ".join(f"{x:16.10f}" for x in row) + after for row in matrix)


def vasprun(frames):
    def array(name, matrix):
        return f'<varray name="{name}">\n{rows(matrix, "<v>", "</v>")}\n</varray>'

    def structure(atoms, name=""):
        positions = array("positions", atoms.get_scaled_positions(wrap=False))
        cell = array("basis", atoms.cell)
        return f"<structure{name}><crystal>{cell}</crystal>{positions}</structure>"

    def calculation(atoms):
        free = atoms.get_potential_energy()
        energy = f'<energy><i name="e_fr_energy">{free}</i>'
        energy += f'<i name="e_0_energy">{free + 0.1}</i></energy>'
        stress = array("stress", -atoms.get_stress(voigt=False) / KBAR)
        parts = f"<scstep>{energy}</scstep>", structure(atoms), array("forces", atoms.get_forces())
        return "\n".join(["<calculation>", *parts, stress, energy, "</calculation>"])

    species = "".join(f"<rc><c>{symbol}</c><c>1</c></rc>" for symbol in frames[0].symbols)
    start = [
        '<?xml version="1.0" encoding="ISO-8859-1"?>\n<modeling>',
        f"<kpoints>{array('kpointlist', [[0, 0, 0]])}{array('weights', [[1]])}</kpoints>",
        f'<atominfo><array name="atoms"><set>{species}</set></array></atominfo>',
        structure(frames[0], ' name="initialpos"'),
    ]
    return "\n".join([*start, *map(calculation, frames), "</modeling>\n"])


def outcar(frames):
    def step(atoms):
        free, stress = atoms.get_potential_energy(), -atoms.get_stress()[[0, 1, 2, 5, 3, 4]] / KBAR
        return f"""\
 ---------- Iteration    1(   1)  ----------
{rows([stress], "  in kB ")}
      direct lattice vectors                 reciprocal lattice vectors
{rows(np.hstack([atoms.cell, atoms.cell.reciprocal()]))}
 POSITION                                       TOTAL-FORCE (eV/Angst)
 -----------------------------------------------------------------------------------
{rows(np.hstack([atoms.positions, atoms.get_forces()]))}
  FREE ENERGIE OF THE ION-ELECTRON SYSTEM (eV)
  ---------------------------------------------------
  free  energy   TOTEN  = {free:.8f} eV

  energy  without entropy= {free + 0.2:.8f}  energy(sigma->0) = {free + 0.1:.8f}
"""

    species = " POTCAR:    PAW_PBE Ni 02Aug2007\n POTCAR:    PAW_PBE Cu 22Jun2005\n" * 2
    end = " General timing and accounting informations for this job:\n"
    return f"{species}   ions per type =   1   3\n{''.join(map(step, frames))}{end}"


def espresso_output(frames):
    def geometry(atoms):
        positions = (f"{a.symbol} {rows([a.position])}" for a in atoms)
        cell = f"CELL_PARAMETERS (angstrom)\n{rows(atoms.cell)}\n"
        return "\n".join([cell, "ATOMIC_POSITIONS (angstrom)", *positions, ""])

    def results(atoms):
        stress = -atoms.get_stress(voigt=False)
        forces = "\n".join(
            f"     atom {i + 1} type 1   force = {rows([force * Bohr / Rydberg])}"
            for i, force in enumerate(atoms.get_forces())
        )
        return f"""
!    total energy              = {atoms.get_potential_energy() / Rydberg:.10f} Ry

     Forces acting on atoms (cartesian axes, Ry/au):

{forces}

          total   stress  (Ry/bohr**3)                   (kbar)     P=  0.00
{rows(np.hstack([stress * Bohr**3 / Rydberg, stress / KBAR]))}
"""

    first = frames[0]
    axes = (f"   a({i + 1}) = ( {rows([row / Bohr])} )" for i, row in enumerate(first.cell))
    sites = (
        f"   {a.index + 1}  {a.symbol}  tau( {a.index + 1}) = ( {rows([a.position / Bohr])} )"
        for a in first
    )
    start = [
        "\n     Program PWSCF v.7.2 starts",
        "     number of atoms/cell      =            4",
        "     number of atomic types    =            2",
        "     celldm(1)=   1.000000  celldm(2)=   0.000000  celldm(3)=   0.000000",
        "     crystal axes: (cart. coord. in units of alat)",
        *axes,
        "     site n.     atom                  positions (alat units)",
        *sites,
    ]
    later = (geometry(atoms) + results(atoms) for atoms in frames[1:])
    return "\n".join([*start, results(first), *later, "   JOB DONE.\n"])


def gaussian_step(energy, *orientations):
    """Of H2, which the input has along x and the standard orientation along z."""
    places = {"Input": [[0, 0, 0], [0.9, 0, 0]], "Standard": [[0, 0, 0.45], [0, 0, -0.45]]}
    tables = (
        f"      {name} orientation:\n ---\n Center\n Number\n ---\n"
        f"{rows(places[name], '  1  1  0 ')}\n ---\n"
        for name in orientations
    )
    return f"""{"".join(tables)} SCF Done:  E(UB3LYP) =  {energy}     A.U. after    7 cycles
 Center     Atomic                   Forces (Hartrees/Bohr)
 Number
 ---
{rows([[0.02, 0, 0], [-0.02, 0, 0]], "  1  1 ")}
 ---
"""


def siesta_output(atoms):
    """Its stress is positive in tension."""
    kinds = (f"{rows([a.position])} {1 + (a.symbol == 'Cu')} 1 {a.symbol}" for a in atoms)
    positions = "\n".join(kinds)
    return f"""Species number: 1 Label: Ni
Species number: 2 Label: Cu_bulk
redata: Number of Atomic Species = 2
initatomlists: Number of atoms, orbitals, and projectors: 4 60 64
outcoor: Atomic coordinates (Ang):
{positions}

outcell: Unit cell vectors (Ang):
{rows(atoms.cell)}

siesta: E_KS(eV) = {atoms.get_potential_energy()}
siesta: Atomic forces (eV/Ang):
{rows(atoms.get_forces(), " 1 ")}

siesta: Stress tensor (static) (eV/Ang**3):
{rows(atoms.get_stress(voigt=False), "siesta: ")}

"""
