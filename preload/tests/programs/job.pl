# Counts and sorts words in threads and in forks.
use strict;
use warnings;
use threads;

sub summary {
    my ($seed) = @_;
    my ($text, %counts) = ('');
    $text .= 'w' . ($_ * $seed % 9973) . ('x' x ($_ % 40)) . ' ' for 1 .. 60000;
    $counts{$1}++ while $text =~ /(\w+)/g;
    my @words = sort { $counts{$b} <=> $counts{$a} or $a cmp $b } keys %counts;
    return join(' ', scalar @words, unpack('%32C*', "@words"), @words[0 .. 2]) . "\n";
}

my @threads = map { threads->create(\&summary, $_) } 1 .. 3;
my @from_threads = map { $_->join } @threads;
for my $seed (1 .. 3) {
    my $child = open(my $pipe, '-|') // die "fork: $!";
    if (!$child) {
        print summary($seed);
        exit 0;
    }
    my $line = <$pipe>;
    close $pipe or die "the child failed: $?";
    $line eq $from_threads[$seed - 1] or die 'a fork and a thread disagree';
}
print @from_threads;
