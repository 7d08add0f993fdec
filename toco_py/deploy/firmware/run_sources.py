"""NAME_run.h and NAME_run.cc: two functions that set TFLite Micro up and run the model."""

from toco_py.deploy.firmware.c_text import BANNER, header, string
from toco_py.model import Graph


def run_header(name: str, graph: Graph) -> str:
    declarations = f"""\
// Loads the model into a static arena. Call it first, and again to start a streaming model afresh. True on success.
bool {name}_setup(void);

// One inference, on values as they are stored. Each buffer has the _BYTES that {name}_data.h gives. True on success.
{_run_signature(name, graph)};

// What the model takes of the arena on this device, once it is set up.
size_t {name}_arena_used(void);"""
    includes = f'#include <stdbool.h>\n#include <stddef.h>\n\n#include "{name}_data.h"'
    return header(f"{name.upper()}_RUN_H_", includes, declarations)


def _run_signature(name: str, graph: Graph) -> str:
    prefix = name.upper()
    parameters = [f"const {prefix}_INPUT_{at}_TYPE* input_{at}" for at in range(len(graph.inputs))]
    parameters += [f"{prefix}_OUTPUT_{at}_TYPE* output_{at}" for at in range(len(graph.outputs))]
    return f"bool {name}_run({', '.join(parameters)})"


def run_source(name: str, graph: Graph, own_ops: list[str]) -> str:
    """`own_ops` are the custom ops that the user supplies."""
    prefix = name.upper()
    kernels = "".join(
        f"// Define this to give the kernel of {string(code)}.\nTFLMRegistration* {name}_custom_{at}();\n\n"
        for at, code in enumerate(own_ops)
    )
    registrations = "".join(f", {name}_custom_{at}()" for at in range(len(own_ops)))
    fill = "".join(
        f"  memcpy(interpreter->input({at})->data.raw, input_{at}, {prefix}_INPUT_{at}_BYTES);\n"
        for at in range(len(graph.inputs))
    )
    fetch = "".join(
        f"  memcpy(output_{at}, interpreter->output({at})->data.raw, {prefix}_OUTPUT_{at}_BYTES);\n"
        for at in range(len(graph.outputs))
    )
    return f"""{BANNER}#include "{name}_run.h"

#include <string.h>

#include <new>

#include "{name}_ops.h"
#include "tensorflow/lite/micro/micro_allocator.h"
#include "tensorflow/lite/micro/micro_interpreter.h"
#include "tensorflow/lite/micro/micro_mutable_op_resolver.h"
#include "tensorflow/lite/micro/micro_resource_variable.h"

// Optimized kernels can ask for scratch space that the reference kernels do without. Define this to make room.
#ifndef {prefix}_EXTRA_ARENA
#define {prefix}_EXTRA_ARENA 0
#endif

{kernels}namespace {{

using Resolver = tflite::MicroMutableOpResolver<{prefix}_OP_COUNT>;

alignas(16) uint8_t arena[{prefix}_ARENA_SIZE + {prefix}_EXTRA_ARENA];
alignas(Resolver) uint8_t resolver_memory[sizeof(Resolver)];
alignas(tflite::MicroInterpreter) uint8_t interpreter_memory[sizeof(tflite::MicroInterpreter)];
tflite::MicroInterpreter* interpreter = nullptr;

}}  // namespace

bool {name}_setup(void) {{
  if (interpreter) interpreter->~MicroInterpreter();
  interpreter = nullptr;
  Resolver* resolver = ::new (resolver_memory) Resolver();
  if (!{name}_add_ops(*resolver{registrations})) return false;
  tflite::MicroAllocator* allocator = tflite::MicroAllocator::Create(arena, sizeof arena);
  tflite::MicroResourceVariables* variables = nullptr;
  if ({prefix}_VARIABLE_COUNT) variables = tflite::MicroResourceVariables::Create(allocator, {prefix}_VARIABLE_COUNT);
  tflite::MicroInterpreter* loading = ::new (interpreter_memory)
      tflite::MicroInterpreter(tflite::GetModel({name}_data), *resolver, allocator, variables);
  if (loading->AllocateTensors() != kTfLiteOk) return false;
  interpreter = loading;
  return true;
}}

{_run_signature(name, graph)} {{
  if (!interpreter) return false;
{fill}  if (interpreter->Invoke() != kTfLiteOk) return false;
{fetch}  return true;
}}

size_t {name}_arena_used(void) {{ return interpreter ? interpreter->arena_used_bytes() : 0; }}
"""
