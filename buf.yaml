version: v2
modules:
  - path: proto
lint:
  use:
    - STANDARD
    - COMMENTS
  # Its names are the CSI specification's, which also documents them.
  ignore:
    - proto/csi
breaking:
  use:
    - FILE
