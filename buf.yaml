version: v2
modules:
  - path: proto
lint:
  use: [STANDARD]
  # Cluster Autoscaler's protocol: the names are not ours to choose.
  ignore: [proto/grpcplugin]
  # Watch and WatchForecast stream the very answers of Place and Forecast, so that a client has one type to handle.
  ignore_only:
    RPC_REQUEST_RESPONSE_UNIQUE: [proto/landfall/v1/placement.proto]
    RPC_REQUEST_STANDARD_NAME: [proto/landfall/v1/placement.proto]
    RPC_RESPONSE_STANDARD_NAME: [proto/landfall/v1/placement.proto]
# `.ci/run protos` compares with an image of the released API, because a checkout may have no history. At a release:
#   buf build --exclude-source-info --output tests/fixtures/released-api.binpb
breaking:
  use: [FILE]
  # The released files had no go_package, so no Go program can depend on its value. Drop this at the next release.
  except: [FILE_SAME_GO_PACKAGE]
