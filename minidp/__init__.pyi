from . import ops as ops
from .config import Config as Config
from .core.errors import InputError as InputError
from .interfaces.ase import Calculator as Calculator
from .interfaces.deepmd.exporting import export_deepmd as export_deepmd
from .interfaces.deepmd.importing import import_deepmd as import_deepmd
from .interfaces.torchsim import TorchSimModel as TorchSimModel
from .potential import Potential as Potential
from .potential import Prediction as Prediction
from .potential import load as load
from .workflows.check import check as check
from .workflows.importing import import_model as import_model
from .workflows.inspect import inspect as inspect
from .workflows.learn import learn as learn
from .workflows.predict import predict as predict
from .workflows.select import select as select
from .workflows.test import test as test
from .workflows.train import train as train

__version__: str
