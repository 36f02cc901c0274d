//! Reading and making DNS messages. Those that are only passed on are never parsed beyond their header.

use std::io;
use std::net::IpAddr;

use simple_dns::rdata::RData;
use simple_dns::{CLASS, Name, Packet, PacketFlag, QTYPE, RCODE, ResourceRecord, TYPE, header_buffer};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

const TTL_SECONDS: u32 = 5;
/// What every client takes over UDP.
const PLAIN_UDP_SIZE: u16 = 512;

/// What a reply says.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Records,
    /// The name exists, with no record of the type.
    NoData,
    NoSuchName,
    /// The C library would go on to the next server.
    Failure,
}

impl Outcome {
    pub fn of(reply: &[u8]) -> Self {
        let has = |flag| header_buffer::has_flags(reply, flag).unwrap_or(false);
        match header_buffer::rcode(reply) {
            Ok(RCODE::NoError) if header_buffer::answers(reply).is_ok_and(|count| count > 0) => Self::Records,
            Ok(RCODE::NoError) if has(PacketFlag::TRUNCATION) => Self::Records,
            // With neither flag, it is a referral from a server that does not recurse.
            Ok(RCODE::NoError)
                if has(PacketFlag::AUTHORITATIVE_ANSWER) || has(PacketFlag::RECURSION_AVAILABLE) =>
            {
                Self::NoData
            }
            Ok(RCODE::NameError) => Self::NoSuchName,
            _ => Self::Failure,
        }
    }

    pub fn name_exists(self) -> bool {
        matches!(self, Self::Records | Self::NoData)
    }
}

pub struct Query<'a> {
    pub bytes: &'a [u8],
    /// In lower case, with no final dot.
    pub name: String,
    packet: Packet<'a>,
}

impl<'a> Query<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let packet = Packet::parse(bytes).ok().filter(|packet| !packet.has_flags(PacketFlag::RESPONSE))?;
        let name = packet.questions.first()?.qname.to_string().to_ascii_lowercase();
        Some(Self { bytes, name: name.trim_end_matches('.').to_owned(), packet })
    }

    pub fn is_for_addresses(&self) -> bool {
        matches!(self.packet.questions[0].qtype, QTYPE::TYPE(TYPE::A | TYPE::AAAA))
    }

    fn empty_reply(&self, rcode: RCODE) -> Packet<'a> {
        let mut reply = Packet::new_reply(self.packet.id());
        reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
        reply.questions.push(self.packet.questions[0].clone());
        *reply.rcode_mut() = rcode;
        reply
    }

    fn record(&self, data: RData<'a>) -> ResourceRecord<'a> {
        ResourceRecord::new(self.packet.questions[0].qname.clone(), CLASS::IN, TTL_SECONDS, data)
    }

    pub fn failure(&self) -> Option<Vec<u8>> {
        self.empty_reply(RCODE::ServerFailure).build_bytes_vec().ok()
    }

    /// A reply with those of `addresses` that are of the type that was asked for.
    pub fn reply_with(&self, addresses: &[IpAddr]) -> Option<Vec<u8>> {
        let records = addresses.iter().map(|address| match *address {
            IpAddr::V4(address) => self.record(RData::A(address.into())),
            IpAddr::V6(address) => self.record(RData::AAAA(address.into())),
        });
        let mut reply = self.empty_reply(RCODE::NoError);
        reply.answers.extend(records.filter(|record| record.match_qtype(self.packet.questions[0].qtype)));
        reply.build_bytes_vec_compressed().ok()
    }

    /// The same question about another name.
    pub fn about(&self, name: &str) -> Option<Vec<u8>> {
        let mut query = self.packet.clone();
        query.questions[0].qname = Name::new(name).ok()?;
        query.build_bytes_vec().ok()
    }

    /// A reply that makes the name an alias of `target`, with the records in `about_target`.
    pub fn reply_as_alias(&self, target: &str, about_target: &[u8]) -> Option<Vec<u8>> {
        let mut reply = self.empty_reply(RCODE::NoError);
        reply.answers.push(self.record(RData::CNAME(Name::new(target).ok()?.into_owned().into())));
        reply.answers.extend(Packet::parse(about_target).ok()?.answers);
        reply.build_bytes_vec_compressed().ok()
    }

    /// `reply` if the client takes as much over UDP; else one that tells it to use TCP.
    pub fn fit_datagram(&self, reply: Vec<u8>) -> Option<Vec<u8>> {
        let room = self.packet.opt().map_or(0, |opt| opt.udp_packet_size).max(PLAIN_UDP_SIZE).into();
        if reply.len() <= room {
            return Some(reply);
        }
        let mut cut = self.empty_reply(header_buffer::rcode(&reply).ok()?);
        cut.set_flags(PacketFlag::TRUNCATION);
        // A client that cannot use TCP, such as musl before 1.2.4, makes do with the records that fit.
        let mut fitting = cut.build_bytes_vec_compressed().ok()?;
        for record in Packet::parse(&reply).map(|whole| whole.answers).unwrap_or_default() {
            cut.answers.push(record);
            match cut.build_bytes_vec_compressed() {
                Ok(longer) if longer.len() <= room => fitting = longer,
                _ => break,
            }
        }
        Some(fitting)
    }
}

pub fn addresses_in(reply: &[u8]) -> Vec<IpAddr> {
    let records = Packet::parse(reply).map(|reply| reply.answers).unwrap_or_default();
    let address = |record: ResourceRecord<'_>| match record.rdata {
        RData::A(data) => Some(IpAddr::V4(data.address.into())),
        RData::AAAA(data) => Some(IpAddr::V6(data.address.into())),
        _ => None,
    };
    records.into_iter().filter_map(address).collect()
}

pub fn is_truncated(reply: &[u8]) -> bool {
    header_buffer::has_flags(reply, PacketFlag::TRUNCATION).unwrap_or(false)
}

pub fn is_reply_to(reply: &[u8], query: &[u8]) -> bool {
    header_buffer::id(reply).is_ok_and(|id| header_buffer::id(query).is_ok_and(|asked| asked == id))
}

pub async fn read_frame(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let mut message = vec![0; stream.read_u16().await?.into()];
    stream.read_exact(&mut message).await?;
    Ok(message)
}

pub async fn write_frame(stream: &mut (impl AsyncWrite + Unpin), message: &[u8]) -> io::Result<()> {
    let length = u16::try_from(message.len()).map_err(io::Error::other)?;
    stream.write_all(&[&length.to_be_bytes(), message].concat()).await
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use simple_dns::Question;

    use super::*;

    fn question() -> Vec<u8> {
        let mut query = Packet::new_query(7);
        query.questions.push(Question::new(
            Name::new("A.test").unwrap(),
            TYPE::A.into(),
            CLASS::IN.into(),
            false,
        ));
        query.build_bytes_vec().unwrap()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_datagram_has_every_address_or_says_that_it_is_cut(count in 0..60u8) {
            let (bytes, addresses) = (question(), Vec::from_iter((0..count).map(|last| IpAddr::from([192, 0, 2, last]))));
            let query = Query::parse(&bytes).unwrap();
            let reply = query.fit_datagram(query.reply_with(&addresses).unwrap()).unwrap();
            prop_assert!(reply.len() <= 512 && addresses.starts_with(&addresses_in(&reply)));
            prop_assert_eq!(is_truncated(&reply), addresses_in(&reply) != addresses);
        }

        #[test]
        fn a_damaged_query_gets_its_own_reply_or_none(place: prop::sample::Index, byte: u8, cut: bool) {
            let mut bytes = question();
            let place = place.index(bytes.len());
            if cut { bytes.truncate(place) } else { bytes[place] = byte }
            prop_assert!(Query::parse(&bytes).and_then(|query| query.failure()).is_none_or(|reply| is_reply_to(&reply, &bytes)));
        }
    }
}
