package responses

import (
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/lockstep/lockstep/coordinator/internal/api/decode"
	"github.com/lockstep/lockstep/coordinator/internal/api/field"
	"github.com/lockstep/lockstep/coordinator/internal/api/httpx"
	"github.com/lockstep/lockstep/coordinator/internal/api/responses/store"
	"github.com/lockstep/lockstep/coordinator/internal/request"
)

// maxReadBytes limits the stored responses that one request reads, since a short reference can stand for a large one.
const maxReadBytes = 128 << 20

const startWithStore = "start the server with --responses-store memory://"

// reader reads stored responses at a request's expense. It holds one at a time.
type reader struct {
	// store is nil if nothing is stored.
	store    *store.Store
	exchange *httpx.Exchange

	heldBytes, readBytes int64
	// items are those of the section that was last read for a reference.
	items   []field.Value
	key     string
	section section
}

// load reads the response with a key. The id is what the client called it, in the named field.
func (r *reader) load(key string, withInput bool, id, fieldName string) (store.Record, error) {
	// A record is held as text, and as a list of its items.
	const copies = 4
	r.release()
	record, err := store.Record{}, store.ErrNotFound
	if key != "" && r.store != nil {
		record, err = r.store.Load(r.exchange.Context(), key, withInput, func(bytes int64) error {
			if r.readBytes += bytes; r.readBytes > maxReadBytes {
				return &field.Error{Param: fieldName, Message: fmt.Sprintf(
					"%s takes the stored responses that the request reads over the limit of %d MiB", fieldName, maxReadBytes>>20)}
			}
			err := r.exchange.Account.Reserve(copies*bytes, "a stored response")
			if err == nil {
				r.heldBytes = copies * bytes
			}
			return err
		})
	}
	return record, r.explainRead(err, id, fieldName)
}

// explain gives a store's error its status.
func explain(err error) error {
	switch {
	case errors.Is(err, store.ErrUnavailable):
		return request.RetryLater(err)
	case errors.Is(err, store.ErrTooLarge):
		return &field.Error{Param: "store", Message: fmt.Sprintf("store must be false, since %v; or raise --responses-store-bytes", err)}
	}
	return err
}

// explainRead also says why an id, in the named field, may not have been found.
func (r *reader) explainRead(err error, id, fieldName string) error {
	if !errors.Is(err, store.ErrNotFound) {
		return explain(err)
	}
	why := "it was not stored, was deleted, or has made room for newer ones (see --responses-store-bytes)"
	if r.store == nil {
		why = "this server stores no responses; " + startWithStore
	}
	missing := httpx.Errorf(http.StatusNotFound, "%q was not found: %s", field.Shorten(id), why)
	missing.Field = fieldName
	return missing
}

func (r *reader) release() {
	r.exchange.Account.Release(r.heldBytes)
	r.heldBytes = 0
	r.items = nil
}

// need refuses a field that refers to something stored, if nothing is.
func (r *reader) need(id field.Value) error {
	if r.store == nil {
		id.Refuse("needs stored responses; %s, or send the whole conversation with store set to false", startWithStore)
	}
	return id.Err()
}

// item returns the stored item with an id.
func (r *reader) item(id field.Value) (item field.Value, err error) {
	if err := r.need(id); err != nil {
		return item, err
	}
	key, s, index := locate(id.Text())
	if r.items == nil || key != r.key || s != r.section {
		record, err := r.load(key, s == inputSection, id.Text(), id.Name())
		if err != nil {
			return item, err
		}
		if r.items, err = r.list(id, record, s); err != nil {
			return item, err
		}
		r.key = key
		r.section = s
	}
	if index >= len(r.items) {
		return item, r.explainRead(store.ErrNotFound, id.Text(), id.Name())
	}
	return r.items[index], nil
}

// conversation returns the input and then the output of the response with an id.
func (r *reader) conversation(id field.Value) ([]field.Value, error) {
	if err := r.need(id); err != nil {
		return nil, err
	}
	record, err := r.load(keyOf(id.Text()), true, id.Text(), id.Name())
	if err != nil {
		return nil, err
	}
	asked, err := r.list(id, record, inputSection)
	if err != nil {
		return nil, err
	}
	answered, err := r.list(id, record, outputSection)
	return slices.Concat(asked, answered), err
}

// list returns the items of a section, which stand in some place of a request.
func (r *reader) list(place field.Value, record store.Record, s section) (items []field.Value, err error) {
	err = r.exchange.Decode(r.readBytes, func() error {
		if s == inputSection {
			items = place.Replace(record.Input).List(decode.MaxMessages)
		} else {
			items = place.Replace(record.Response).Object().Get("output").List(decode.MaxMessages)
		}
		return place.Err()
	})
	return items, err
}
