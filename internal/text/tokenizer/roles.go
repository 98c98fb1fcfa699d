package tokenizer

import (
	"bytes"
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"
)

// object is a JSON object in the order of its file. Any other value counts as an empty one.
type object []member

type member struct {
	key   string
	value json.RawMessage
}

func (o *object) UnmarshalJSON(data []byte) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	if open, err := decoder.Token(); open != json.Delim('{') {
		return err
	}
	for decoder.More() {
		key, err := decoder.Token()
		if err != nil {
			return err
		}
		var m member
		m.key, _ = key.(string)
		if err := decoder.Decode(&m.value); err != nil {
			return err
		}
		*o = append(*o, m)
	}
	return nil
}

// within returns the members of the objects under some keys.
func (o object) within(keys ...string) (inner object) {
	for _, m := range o {
		if slices.Contains(keys, m.key) {
			_ = inner.UnmarshalJSON(m.value) // which was parsed before
		}
	}
	return inner
}

// ownTokens returns the members that name a token in a role of the model's own, and whose values begin in some way.
func (o object) ownTokens(starts string) object {
	return slices.DeleteFunc(slices.Clone(o), func(m member) bool {
		return !strings.HasSuffix(m.key, "_token") || slices.Contains(roles, m.key) || !strings.Contains(starts, string(m.value[:1]))
	})
}

// addOwnRoles reads roles such as "image_token" from all the places where versions of transformers have saved them.
func (c *config) addOwnRoles(settings, legacy object) {
	byRole := []string{"additional_special_tokens", "extra_special_tokens"}
	listed := append(settings.ownTokens(`"`), settings.within(byRole...)...)
	if len(listed) == 0 {
		listed = settings.within("model_specific_special_tokens")
	}
	for _, m := range slices.Concat(settings.ownTokens(`{`), legacy.ownTokens(`"{`), listed, legacy.within(byRole...)) {
		var a addedToken
		if json.Unmarshal(m.value, &a) == nil && a.Content != "" {
			c.named[m.key], c.ownRoles = a, append(c.ownRoles, m.key)
		}
	}
}

// addedTokens lists the config's added tokens by id. The file's own go before those of an added_tokens.json.
func (c *config) addedTokens(files []addedToken) (list []addedToken) {
	for _, id := range slices.Sorted(maps.Keys(c.AddedTokens)) {
		a := c.AddedTokens[id]
		a.ID = id
		list = append(list, a)
	}
	contents, ids, specials := map[string]bool{}, map[int32]bool{}, map[string]bool{}
	for _, a := range files {
		contents[a.Content], ids[a.ID] = true, true
	}
	for _, a := range c.specials() {
		specials[a.Content] = true
	}
	for content, id := range c.legacyAdded {
		if !contents[content] && !ids[id] {
			list = append(list, addedToken{ID: id, Content: content, Special: specials[content], Normalized: !specials[content]})
		}
	}
	slices.SortFunc(list, func(a, b addedToken) int {
		return cmp.Or(cmp.Compare(a.ID, b.ID), strings.Compare(a.Content, b.Content))
	})
	return list
}
