//! The encoding of general-purpose types.

use std::ops::Range;

use bytes::Bytes;

use super::{Decoder, Encoder, Malformed};

/// The most that a list's stated length may allocate. A longer list grows as its items are really read.
const MAX_RESERVED_BYTES: usize = 4096;

/// A value that can be put in a frame.
pub trait Field: Sized {
    /// Appends it.
    fn encode(&self, frame: &mut Encoder);

    /// Reads the next value as one of these. No input makes it panic, or allocate out of proportion to the input.
    fn decode(frame: &mut Decoder<'_>) -> Result<Self, Malformed>;
}

macro_rules! integers {
    ($($integer:ty),*) => {$(
        impl Field for $integer {
            #[inline]
            fn encode(&self, frame: &mut Encoder) {
                frame.integer((*self).into());
            }

            #[inline]
            fn decode(frame: &mut Decoder<'_>) -> Result<Self, Malformed> {
                frame.integer()?.try_into().map_err(|_| Malformed("an integer is too large"))
            }
        }
    )*};
}

integers!(u8, u16, u32, u64);

impl Field for i64 {
    fn encode(&self, frame: &mut Encoder) {
        frame.integer(self.cast_unsigned());
    }

    fn decode(frame: &mut Decoder<'_>) -> Result<Self, Malformed> {
        frame.integer().map(u64::cast_signed)
    }
}

impl Field for bool {
    fn encode(&self, frame: &mut Encoder) {
        frame.integer((*self).into());
    }

    fn decode(frame: &mut Decoder<'_>) -> Result<Self, Malformed> {
        frame.integer()?.try_into().map_err(|_| Malformed("a flag is neither 0 nor 1"))
    }
}

impl Field for Bytes {
    fn encode(&self, frame: &mut Encoder) {
        frame.buffer(self);
    }

    fn decode(frame: &mut Decoder<'_>) -> Result<Self, Malformed> {
        frame.buffer()
    }
}

impl<T: Field> Field for Box<T> {
    fn encode(&self, frame: &mut Encoder) {
        T::encode(self, frame);
    }

    fn decode(frame: &mut Decoder<'_>) -> Result<Self, Malformed> {
        T::decode(frame).map(Box::new)
    }
}

impl<T: Field> Field for Range<T> {
    fn encode(&self, frame: &mut Encoder) {
        self.start.encode(frame);
        self.end.encode(frame);
    }

    fn decode(frame: &mut Decoder<'_>) -> Result<Self, Malformed> {
        Ok(T::decode(frame)?..T::decode(frame)?)
    }
}

impl<A: Field, B: Field> Field for (A, B) {
    fn encode(&self, frame: &mut Encoder) {
        self.0.encode(frame);
        self.1.encode(frame);
    }

    fn decode(frame: &mut Decoder<'_>) -> Result<Self, Malformed> {
        Ok((A::decode(frame)?, B::decode(frame)?))
    }
}

impl<T: Field> Field for Option<T> {
    fn encode(&self, frame: &mut Encoder) {
        self.is_some().encode(frame);
        if let Some(value) = self {
            value.encode(frame);
        }
    }

    fn decode(frame: &mut Decoder<'_>) -> Result<Self, Malformed> {
        bool::decode(frame)?.then(|| T::decode(frame)).transpose()
    }
}

impl<T: Field, E: Field> Field for Result<T, E> {
    fn encode(&self, frame: &mut Encoder) {
        self.is_ok().encode(frame);
        match self {
            Ok(value) => value.encode(frame),
            Err(error) => error.encode(frame),
        }
    }

    fn decode(frame: &mut Decoder<'_>) -> Result<Self, Malformed> {
        Ok(if bool::decode(frame)? { Ok(T::decode(frame)?) } else { Err(E::decode(frame)?) })
    }
}

impl<T: Field> Field for Vec<T> {
    fn encode(&self, frame: &mut Encoder) {
        frame.integer(self.len() as u64);
        self.iter().for_each(|item| item.encode(frame));
    }

    fn decode(frame: &mut Decoder<'_>) -> Result<Self, Malformed> {
        let count = frame.integer()?;
        if count > frame.remaining_bytes() as u64 {
            return Err(Malformed("a list is longer than its frame"));
        }
        let mut items = Self::with_capacity((count as usize).min(MAX_RESERVED_BYTES / size_of::<T>().max(1)));
        for _ in 0..count {
            items.push(T::decode(frame)?);
        }
        Ok(items)
    }
}
