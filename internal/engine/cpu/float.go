package cpu

func widenF16Go(dst []float32, data []byte) {
	for i := range dst {
		dst[i] = fromHalf(le.Uint16(data[2*i:]))
	}
}

func widenBF16Go(dst []float32, data []byte) {
	for i := range dst {
		dst[i] = fromBF16(le.Uint16(data[2*i:]))
	}
}

func packF32(square []byte, row int, x *[Block]float32) {
	lines := (*[Block * Block]float32)(cast[float32](square))
	for i, v := range x {
		lines[i*Block+row%Block] = v
	}
}

func unpackF32(x *[Block]float32, square []byte, row int) {
	lines := (*[Block * Block]float32)(cast[float32](square))
	for i := range x {
		x[i] = lines[i*Block+row%Block]
	}
}

func packF16(square []byte, row int, x *[Block]float32) {
	lines := (*[Block * Block]uint16)(cast[uint16](square))
	for i, v := range x {
		lines[i*Block+row%Block] = toHalf(v)
	}
}

func unpackF16(x *[Block]float32, square []byte, row int) {
	lines := (*[Block * Block]uint16)(cast[uint16](square))
	for i := range x {
		x[i] = fromHalf(lines[i*Block+row%Block])
	}
}

func packBF16(square []byte, row int, x *[Block]float32) {
	lines := (*[Block / 2 * Block]uint32)(cast[uint32](square))
	for i := range Block / 2 {
		lines[i*Block+row%Block] = toBF16(x[2*i]) | toBF16(x[2*i+1])<<16
	}
}

func unpackBF16(x *[Block]float32, square []byte, row int) {
	lines := (*[Block / 2 * Block]uint32)(cast[uint32](square))
	for i := range Block / 2 {
		pair := lines[i*Block+row%Block]
		x[2*i], x[2*i+1] = fromBF16(uint16(pair)), fromBF16(uint16(pair>>16))
	}
}
