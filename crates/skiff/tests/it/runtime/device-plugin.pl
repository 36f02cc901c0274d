# A device plugin with one device, which it hands out by its CDI name. It speaks just enough gRPC.
use strict;
use IO::Socket::UNIX;
$| = 1;

my $folder = '/var/lib/kubelet/device-plugins';
my $server = IO::Socket::UNIX->new(Local => "$folder/widget.sock", Listen => 1) or die "listen: $!";
sub message { pack 'C N/a', 0, shift }

if (!fork) {
    open my $curl, '|-', qw(curl -sS --http2-prior-knowledge --data-binary @- -H content-type:application/grpc),
        '--unix-socket', "$folder/kubelet.sock", 'http://localhost/v1beta1.Registration/Register' or die "curl: $!";
    print $curl message(field(1, 'v1beta1') . field(2, 'widget.sock') . field(3, 'example.test/widget'));
    close $curl;
    exit;
}

my $kubelet = $server->accept;
my ($DATA, $HEADERS, $SETTINGS, $PING) = (0, 1, 4, 6);
sub frame {
    my ($type, $flags, $stream, $payload) = @_;
    print $kubelet substr(pack('N', length $payload), 1), pack('C C N', $type, $flags, $stream), $payload;
}

read $kubelet, my $preface, 24;
frame($SETTINGS, 0, 0, '');
my $calls = 0;
while (read $kubelet, my $header, 9) {
    my ($length, $type, $flags, $stream) = unpack 'N C C N', "\0$header";
    read $kubelet, my $payload, $length;
    frame($SETTINGS, 1, 0, '') if $type == $SETTINGS && !$flags;
    frame($PING, 1, 0, $payload) if $type == $PING && !$flags;
    next unless $type == $DATA && $length;
    frame($HEADERS, 4, $stream, "\x88\x0f\x10" . pack 'C/a', 'application/grpc');
    # The kubelet calls GetDevicePluginOptions, then ListAndWatch, and from then on Allocate.
    if (++$calls == 2) {
        frame($DATA, 0, $stream, message(field(1, field(1, '0') . field(2, 'Healthy'))));
        print "ready\n";
        next;
    }
    frame($DATA, 0, $stream, message($calls == 1 ? '' : field(1, field(5, field(1, 'example.test/widget=0')))));
    frame($HEADERS, 5, $stream, pack 'C C/a C/a', 0, 'grpc-status', '0');
}
