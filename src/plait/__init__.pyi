# The public names, and where each lives. `__init__.py` imports them on first use.

from . import collectives as collectives
from . import nn as nn
from . import numpy as numpy
from . import random as random
from .backend.codegen.object_code import cache_info as cache_info
from .driver.compiler import compile as compile
from .driver.files import load as load
from .driver.files import save as save
from .driver.hardware import evaluate as evaluate
from .driver.hardware import verilog as verilog
from .driver.passes import transform as transform
from .driver.procs import simulate as simulate
from .driver.sharded import partition as partition
from .errors import CheckError as CheckError
from .errors import PlaitError as PlaitError
from .frontend.tracing.batching import vmap as vmap
from .frontend.tracing.control import cond as cond
from .frontend.tracing.control import fori_loop as fori_loop
from .frontend.tracing.control import scan as scan
from .frontend.tracing.control import while_loop as while_loop
from .frontend.tracing.custom_derivatives import custom_vjp as custom_vjp
from .frontend.tracing.derivatives import checkpoint as checkpoint
from .frontend.tracing.derivatives import grad as grad
from .frontend.tracing.derivatives import jvp as jvp
from .frontend.tracing.derivatives import stop_gradient as stop_gradient
from .frontend.tracing.derivatives import value_and_grad as value_and_grad
from .frontend.tracing.derivatives import vjp as vjp
from .frontend.tracing.jit import jit as jit
from .frontend.tracing.manual import shard_map as shard_map
from .frontend.tracing.meshes import Mesh as Mesh
from .frontend.tracing.meshes import P as P
from .frontend.tracing.meshes import from_shards as from_shards
from .frontend.tracing.meshes import local_shards as local_shards
from .frontend.tracing.meshes import shard as shard
from .frontend.tracing.pipelines import pipeline as pipeline
from .frontend.tracing.trees import tree_map as tree_map
from .interp.custom_calls import register_custom_call as register_custom_call
from .ir import Module as Module
from .numpy.evaluation import block as block
from .report.explanation import explain as explain
from .runtime.mpi import process_count as process_count
from .runtime.mpi import process_index as process_index
from .text import parse as parse

__version__: str
