version: v2
lint:
  use: [STANDARD, COMMENTS]
  ignore: [grpc]  # Its names are gRPC's to choose.
  ignore_only:  # Names that the Open Inference Protocol fixes.
    ENUM_VALUE_PREFIX: [inference]
    ENUM_ZERO_VALUE_SUFFIX: [inference]
    PACKAGE_VERSION_SUFFIX: [inference]
    RPC_REQUEST_RESPONSE_UNIQUE: [inference]
    RPC_REQUEST_STANDARD_NAME: [inference]
