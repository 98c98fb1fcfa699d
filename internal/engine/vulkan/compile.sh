#!/bin/sh
# Compiles each kernel twice: with the device's own float32 operations, and with emulated ones. It needs glslang 16.6.
set -eu
cd "$(dirname "$0")"
rm -rf spirv
mkdir -p spirv/native spirv/emulated
for source in shaders/*.comp; do
	name=$(basename "$source" .comp)
	glslang --quiet --target-env vulkan1.3 -g0 -o "spirv/native/$name.spv" "$source"
	glslang --quiet --target-env vulkan1.3 -g0 -DEMULATED -o "spirv/emulated/$name.spv" "$source"
done
