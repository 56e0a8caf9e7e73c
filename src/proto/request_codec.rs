//! The codec of the gRPC servers: prost's, with a limit on how many fields a request may have.
//!
//! An empty list entry is two bytes on the wire and hundreds in memory. So the limit on a request's size does not bound
//! what decoding it costs, and the limits on its lists are checked too late.

use std::marker::PhantomData;

use bytes::Buf;
use prost::Message;
use tonic::Status;
use tonic::codec::{BufferSettings, Codec, DecodeBuf, Decoder};
use tonic_prost::ProstEncoder;

/// A request may always have this many fields and list entries, at all depths together.
pub const MAX_FIELDS: usize = 100_000;
/// prost reads a field's key, its length and its content in one step each.
const MAX_READS: usize = 3 * MAX_FIELDS;

/// Encodes responses of type `A`, and decodes requests of type `Q`.
#[derive(Default)]
pub struct RequestCodec<A, Q>(PhantomData<(A, Q)>);

impl<A: Message + 'static, Q: Message + Default + 'static> Codec for RequestCodec<A, Q> {
    type Encode = A;
    type Decode = Q;
    type Encoder = ProstEncoder<A>;
    type Decoder = RequestDecoder<Q>;

    fn encoder(&mut self) -> Self::Encoder {
        ProstEncoder::new(BufferSettings::default())
    }

    fn decoder(&mut self) -> Self::Decoder {
        RequestDecoder(PhantomData)
    }
}

pub struct RequestDecoder<Q>(PhantomData<Q>);

impl<Q: Message + Default> Decoder for RequestDecoder<Q> {
    type Item = Q;
    type Error = Status;

    fn decode(&mut self, bytes: &mut DecodeBuf<'_>) -> Result<Option<Q>, Status> {
        let mut counted = CountedReads { bytes, reads: 0 };
        let decoded = Q::decode(&mut counted);
        if counted.is_past_limit() {
            let message = format!("the request has more than the limit of {MAX_FIELDS} fields and list entries");
            return Err(Status::invalid_argument(message));
        }
        // gRPC prescribes INTERNAL for a message that cannot be parsed.
        decoded.map(Some).map_err(|error| Status::internal(error.to_string()))
    }
}

/// A buffer that appears to end once it has been read too often, which stops prost.
struct CountedReads<B> {
    bytes: B,
    reads: usize,
}

impl<B> CountedReads<B> {
    fn is_past_limit(&self) -> bool {
        self.reads > MAX_READS
    }
}

impl<B: Buf> Buf for CountedReads<B> {
    fn remaining(&self) -> usize {
        if self.is_past_limit() { 0 } else { self.bytes.remaining() }
    }

    fn chunk(&self) -> &[u8] {
        if self.is_past_limit() { &[] } else { self.bytes.chunk() }
    }

    fn advance(&mut self, count: usize) {
        self.reads += 1;
        self.bytes.advance(count);
    }

    /// This is not counted, since prost asks once how many bytes remain and then takes them one by one.
    fn get_u8(&mut self) -> u8 {
        self.bytes.get_u8()
    }
}
