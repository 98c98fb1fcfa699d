package responses

import (
	"cmp"
	"net/http"
	"net/url"
	"slices"
	"strconv"

	"github.com/lockstep/lockstep/coordinator/internal/api/decode"
	"github.com/lockstep/lockstep/coordinator/internal/api/field"
	"github.com/lockstep/lockstep/coordinator/internal/api/httpx"
	"github.com/lockstep/lockstep/coordinator/internal/api/responses/store"
)

const idField = "response_id"

// Stored returns or deletes the response whose id is in the path.
func (p *Protocol) Stored(x *httpx.Exchange) error {
	id, r := x.Request.PathValue("id"), &reader{store: p.store, exchange: x}
	if x.Request.Method == http.MethodDelete {
		err := store.ErrNotFound
		if key := keyOf(id); key != "" && p.store != nil {
			err = p.store.Delete(x.Context(), key)
		}
		if err != nil {
			return r.explainRead(err, id, idField)
		}
		return x.Send(http.StatusOK, httpx.NewObject().With("id", id).With("object", "response.deleted").With("deleted", true))
	}
	if isStreamed, _ := strconv.ParseBool(x.Request.URL.Query().Get("stream")); isStreamed {
		return &field.Error{Param: "stream", Message: "stream is not supported on this route; a stored response comes whole"}
	}
	record, err := r.load(keyOf(id), false, id, idField)
	if err != nil {
		return err
	}
	return x.Send(http.StatusOK, httpx.Verbatim(record.Response))
}

// InputItems lists a page of the items that the response whose id is in the path was an answer to.
func (p *Protocol) InputItems(x *httpx.Exchange) error {
	id, r := x.Request.PathValue("id"), &reader{store: p.store, exchange: x}
	query, err := readQuery(x.Request.URL.Query())
	if err != nil {
		return err
	}
	record, err := r.load(keyOf(id), true, id, idField)
	if err != nil {
		return err
	}
	items, err := r.list(query.Value, record, inputSection)
	if err != nil {
		return err
	}
	var page httpx.Object
	err = x.Decode(r.readBytes, func() error {
		page = pageOf(items, keyOf(id), query)
		return query.Err()
	})
	if err != nil {
		return err
	}
	return x.Send(http.StatusOK, page)
}

// readQuery makes fields of a list's parameters.
func readQuery(values url.Values) (field.Object, error) {
	limit := cmp.Or(values.Get("limit"), "20")
	if number, err := strconv.Atoi(limit); err == nil {
		limit = strconv.Itoa(number)
	} else {
		limit = decode.Quote(limit)
	}
	return field.Parse(`{"limit":` + limit + `,"order":` + decode.Quote(cmp.Or(values.Get("order"), "desc")) + `,"after":` + decode.Quote(values.Get("after")) + `}`)
}

type listedItem struct {
	id   string
	item field.Value
}

func pageOf(items []field.Value, key string, query field.Object) httpx.Object {
	const mostItems = 100
	listed := make([]listedItem, len(items))
	for i, item := range items {
		listed[i] = listedItem{itemID("item_", key, inputSection, i), item}
	}
	if query.Get("order").OneOf("asc", "desc") == "desc" {
		slices.Reverse(listed)
	}
	if after := query.Get("after"); !after.IsEmpty() {
		i := slices.IndexFunc(listed, func(l listedItem) bool { return l.id == after.Text() })
		if i < 0 {
			after.Refuse("is not the id of any of the items")
		}
		listed = listed[i+1:]
	}
	count := min(len(listed), query.Get("limit").Int(0, 1, mostItems))
	page := httpx.NewObject().With("object", "list").With("has_more", count < len(listed))
	if count == 0 {
		return page.With("data", httpx.List{}).With("first_id", nil).With("last_id", nil)
	}
	data := httpx.List{Len: count, Item: func(i int) any { return listed[i].json() }}
	return page.With("data", data).With("first_id", listed[0].id).With("last_id", listed[count-1].id)
}

// json writes an item in full: with an id and a type, and with a message's text as a part.
func (l listedItem) json() httpx.Object {
	item := l.item.Object()
	o := httpx.NewObject().With("id", l.id).With("type", typeOf(item))
	item.Members(decode.MaxContentParts, func(name string, v field.Value) {
		quoted := decode.Quote(name)
		switch {
		case name == "id" || name == "type":
		case name == "content" && v.IsString() && item.Get("role").Text() == "assistant":
			o = o.With(name, httpx.Verbatim(`[{"type":"output_text","annotations":[],"text":`+v.Raw()+`}]`))
		case name == "content" && v.IsString():
			o = o.With(name, httpx.Verbatim(`[{"type":"input_text","text":`+v.Raw()+`}]`))
		default:
			o = o.With(quoted[1:len(quoted)-1], httpx.Verbatim(v.Raw()))
		}
	})
	return o
}
