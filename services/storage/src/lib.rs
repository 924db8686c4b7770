//! The storage service: a gRPC face over one backend per cloud.
