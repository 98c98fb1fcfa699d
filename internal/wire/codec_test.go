package wire

import (
	"bytes"
	"encoding/binary"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep/lockstep/internal/fault"
	"github.com/lockstep/lockstep/internal/layout"
	"github.com/lockstep/lockstep/internal/report"
)

var (
	site = fault.Site{Step: 7, Layer: fault.NoLayer, Phase: fault.Sample}
	beat = Beat{
		Worker: "w", Epoch: 1 << 41, Ready: true, Position: report.Position{Site: site, WaitingFor: fault.NoRank},
		Trouble: &fault.Error{Rank: 1, Site: site, Cause: fault.Mismatch}, Steps: make([]report.RankStep, 512),
	}
	order  = Order{Assign: &Assignment{Layout: layout.Layout{Stages: 2, Split: []float64{1, 2.5}}, LinkAddresses: []string{"a:1", "b:2"}, LinkSecret: []byte{1}}}
	step   = Step{Epoch: 1, Number: 2, Drill: &Drill{Phase: fault.MLP}, Chunks: []Chunk{{Tokens: Int32s{1, -2}, Pages: Int32s{0}, Params: Params{Bias: make([]Bias, 300)}}}}
	result = Result{Tokens: make([]Token, 2000)} // the densest list that a real frame has
)

func roundTrip[Frame any](t *testing.T, frame Frame) {
	t.Helper()
	if got, err := Decode[Frame](Encode(frame)); err != nil || !reflect.DeepEqual(*got, frame) {
		t.Errorf("%T: got %.300v (%v)", frame, got, err)
	}
}

func TestFramesSurviveEncoding(t *testing.T) {
	roundTrip(t, beat)
	roundTrip(t, order)
	roundTrip(t, step)
	roundTrip(t, result)
	roundTrip(t, Hello{Worker: "w", Proof: Proof("token", "w"), TensorTypes: []string{"q8_0"}})
}

func TestUnknownKeysAreIgnored(t *testing.T) {
	got, err := Decode[Welcome](Encode(map[string]any{"session": "s", "later": map[string]any{"list": []any{1.5, "x", nil}}}))
	if err != nil || got.Session != "s" {
		t.Errorf("got %+v (%v)", got, err)
	}
}

func TestDamagedFramesAreRefusedWithTheReason(t *testing.T) {
	for _, c := range []struct{ frame, want string }{
		{"", "not a msgpack map"},
		{"\x91\x01", "not a msgpack map"},
		{"\x81\xa1x", "more bytes than it has"},
		{"\x81\xa1x\xc5\x01", "more bytes than it has"},
		{"\x81\xa1x\xc6\xff\xff\xff\xff", "more bytes than it has"},
		{"\x81\xa1x\xdf\xff\xff\xff\xff", "more bytes than it has"},
		{"\x81\xa6chunks\xdd\xff\xff\xff\xff", "more elements than its size warrants"},
		{"\x81\xa6chunks\xdc\x03\xe8" + strings.Repeat("\xc0", 1000), "more elements than its size warrants"},
		{string(padded("chunks", maxListLength+1, 4*maxListLength)), "more elements than its size warrants"},
		{"\x81\xa1x" + strings.Repeat("\x91", 20) + "\x00", "nests deeper"},
		{"\x81\xa1x\xd4\x01\x01", "msgpack type 0xd4"},
		{"\x80\x00", "1 bytes follow"},
		{"\x81\xa6chunks\x91\x81\xa6tokens\xc4\x03abc", "not a list of int32"},
		{"\x81\xa5epoch\xa1x", "damaged frame"},
	} {
		if _, err := Decode[Step]([]byte(c.frame)); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.40q: got %v, want %q", c.frame, err, c.want)
		}
	}
}

// padded is the worst that a sender can do: a list of empty elements, and only the bytes that pay for them.
func padded(key string, elements, size int) []byte {
	frame := binary.BigEndian.AppendUint32(slices.Concat([]byte{0x82, 0xa0 | byte(len(key))}, []byte(key), []byte{0xdd}), uint32(elements))
	frame = append(append(frame, bytes.Repeat([]byte{0x80}, elements)...), "\xa1x\xc6"...)
	return append(binary.BigEndian.AppendUint32(frame, uint32(size)), make([]byte, size)...)
}

func decodeWithinBound[Frame any](t *testing.T, data []byte) {
	// Four bytes pay for an element, and the decoder allocates the largest, a Chunk, twice.
	const slack, maxGrowth = 128 << 10, 200
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, _ = Decode[Frame](data)
	runtime.ReadMemStats(&after)
	if allocated := after.TotalAlloc - before.TotalAlloc; allocated > uint64(slack+maxGrowth*len(data)) {
		t.Errorf("%T: a frame of %d bytes made it allocate %d", *new(Frame), len(data), allocated)
	}
}

func FuzzDecode(f *testing.F) {
	for _, frame := range []any{Dump{Beat: Beat{Trouble: beat.Trouble, Steps: beat.Steps[:1]}}, order, step, Weights{Data: []byte{1}}, Result{Tokens: result.Tokens[:2]}} {
		f.Add(Encode(frame))
	}
	for _, key := range []string{"chunks", "steps", "tokens", "segments", "tensor_types"} {
		for _, size := range []int{0, 3 << 10, 7 << 10, 15 << 10, 63 << 10} {
			f.Add(padded(key, 1<<10, size))
		}
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, decode := range []func(*testing.T, []byte){
			decodeWithinBound[Hello], decodeWithinBound[Welcome], decodeWithinBound[Pulse], decodeWithinBound[Order], decodeWithinBound[Beat],
			decodeWithinBound[Dump], decodeWithinBound[WeightsRequest], decodeWithinBound[Weights], decodeWithinBound[Step], decodeWithinBound[Result],
		} {
			decode(t, data)
		}
	})
}
