# An NRI plugin that gives every new container a variable. It speaks just enough ttrpc, on NRI's two channels.
use strict;
use IO::Socket::UNIX;
$| = 1;

my $runtime = IO::Socket::UNIX->new(Peer => '/var/run/nri/nri.sock') or die "connect: $!";
my ($TO_PLUGIN, $TO_RUNTIME, $REQUEST, $RESPONSE) = (1, 2, 1, 2);
sub transmit {
    my ($channel, $stream, $type, $body) = @_;
    print $runtime pack 'N N/a', $channel, pack('N N C C', length $body, $stream, $type, 0) . $body;
}

my $registration = field(1, 'test') . field(2, '10');
transmit($TO_RUNTIME, 1, $REQUEST,
    field(1, 'nri.pkg.api.v1alpha1.Runtime') . field(2, 'RegisterPlugin') . field(3, $registration));

my %answers = (
    Configure => "\x10\x08",    # Subscribes to CreateContainer.
    CreateContainer => field(1, field(4, field(1, 'ADJUSTED') . field(2, 'by-nri'))),
);
my $pending = '';
while (read $runtime, my $header, 8) {
    my ($channel, $length) = unpack 'N N', $header;
    read $runtime, my $chunk, $length;
    $pending .= $chunk if $channel == $TO_PLUGIN;
    while (length $pending >= 10 && length $pending >= 10 + unpack 'N', $pending) {
        my $request = substr $pending, 0, 10 + unpack('N', $pending), '';
        my ($stream, undef, $method) = unpack 'x4 N x2 x C/a x C/a', $request;
        transmit($TO_PLUGIN, $stream, $RESPONSE, field(1, '') . field(2, $answers{$method} // ''));
        print "ready\n" if $method eq 'Synchronize';
    }
}
