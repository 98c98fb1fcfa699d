package responses

import (
	"slices"
	"strings"

	"github.com/lockstep/lockstep/coordinator/internal/api/decode"
	"github.com/lockstep/lockstep/coordinator/internal/api/field"
)

// maxStoredBytes limits the stored items that one request builds on to what a body could hold.
const maxStoredBytes = 8 << 20

// input is a conversation's items.
type input struct {
	// source is the field that an error about the whole conversation names.
	source   field.Value
	previous field.Value
	// items are those of the request. Once they are resolved, those of the previous response come first.
	items []field.Value
	// references has the id of each item that stands for a stored one.
	references []reference
	// own counts the items of the request itself.
	own         int
	storedBytes int64
}

type reference struct {
	index int
	id    field.Value
}

func listInput(body field.Object) *input {
	in := &input{source: body.Get("input"), previous: body.Get("previous_response_id")}
	switch {
	case in.previous.Text() != "" && in.source.IsEmpty() && !in.source.IsString():
		in.source = in.previous
	case in.source.IsString():
		in.items = []field.Value{in.source.Replace(`{"role":"user","content":` + in.source.Raw() + `}`)}
	default:
		in.items = in.source.List(decode.MaxMessages)
	}
	in.own = len(in.items)
	for i, v := range in.items {
		if item := v.Required().Object(); typeOf(item) == "item_reference" {
			id := item.Get("id").Required()
			id.Text()
			in.references = append(in.references, reference{i, id})
		}
	}
	return in
}

// resolve replaces each reference by its item, and puts the previous response's input and output first.
func (in *input) resolve(r *reader) error {
	defer r.release()
	for _, ref := range in.references {
		item, err := r.item(ref.id)
		if err == nil {
			in.items[ref.index], err = in.keep(r, in.items[ref.index], item)
		}
		if err != nil {
			return err
		}
	}
	if in.previous.Text() == "" {
		return in.source.Err()
	}
	earlier, err := r.conversation(in.previous)
	if err != nil {
		return err
	}
	if len(earlier)+len(in.items) > decode.MaxMessages {
		in.previous.Refuse("makes the conversation longer than the limit of %d items", decode.MaxMessages)
	}
	for i := 0; i < len(earlier) && err == nil; i++ {
		earlier[i], err = in.keep(r, earlier[i], earlier[i])
	}
	in.items = slices.Concat(earlier, in.items)
	return err
}

// keep copies a stored item out of its record to some place, and charges for it as for a part of the body.
func (in *input) keep(r *reader, place, item field.Value) (kept field.Value, err error) {
	const copies, itemBytes = 3, 512
	size := int64(len(item.Raw()))
	if in.storedBytes += size; in.storedBytes > maxStoredBytes {
		place.Refuse("takes the stored items of the request over the limit of %d MiB", maxStoredBytes>>20)
	}
	if err := place.Err(); err != nil {
		return kept, err
	}
	if err := r.exchange.ExtendBody(copies*size + itemBytes); err != nil {
		return kept, err
	}
	return place.Replace(strings.Clone(item.Raw())), nil
}

// isUnfinished reports that the client's last item is a part of a reply, which the model is to go on with, as in vLLM.
func (in *input) isUnfinished() bool {
	if in.own == 0 {
		return false
	}
	last := in.items[len(in.items)-1].Object()
	status := last.Get("status").Text()
	isReply := typeOf(last) == "reasoning" || last.Get("role").Text() == "assistant"
	return isReply && (status == inProgress || status == incomplete)
}

// jsonBytes is the length of the items as a JSON list.
func (in *input) jsonBytes() int64 {
	size := len("[]")
	for _, item := range in.items {
		size += len(item.Raw()) + len(",")
	}
	return int64(size)
}

func (in *input) json() string {
	var list strings.Builder
	list.Grow(int(in.jsonBytes()))
	list.WriteByte('[')
	for i, item := range in.items {
		if i > 0 {
			list.WriteByte(',')
		}
		list.WriteString(item.Raw())
	}
	list.WriteByte(']')
	return list.String()
}
