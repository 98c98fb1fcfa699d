# For `lockstep serve --config`: each key is a long flag.
model: HuggingFaceTB/SmolLM2-135M-Instruct
quantization: q8_0
served-model-name: [smol]
host: 127.0.0.1
port: 8000
# Workers on other hosts join here, with the LOCKSTEP_TOKEN of this server. Leave it out if there are none.
nats-listen: 0.0.0.0:4222
max-model-len: 8K
override-generation-config:
  temperature: 0.6
  top_p: 0.95
